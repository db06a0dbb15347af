"""From an HTTP request to a call, whichever kind of body it has."""

from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from gridwarp import InvalidInputError, UnsupportedFormatError
from gridwarp.contract.calls import PREFER, Call
from gridwarp.contract.ops import Op
from gridwarp_service.front.front import Front
from gridwarp_service.front.upload import Upload
from gridwarp_service.rest.arguments import Arguments
from gridwarp_service.rest.body import Body
from gridwarp_service.rest.filenames import result_stem
from gridwarp_service.rest.form import read_form
from gridwarp_service.rest.json_body import read_json

_FORM, _JSON = b"multipart/form-data", b"application/json"


async def read_call(front: Front, http: Request, op: Op) -> tuple[Call, str]:
    """Read the body, refusing it at the first sign of a fault.

    Returns:
        The call, and what its result is to be called, less the extension.
    """
    if http.scope["query_string"]:
        detail = "Options go in the body, not in the URL, as in `curl -F mode=bicubic`."
        raise InvalidInputError(detail, code="unknown_field")
    media_type, parameters = parse_options_header(http.headers.get("content-type"))
    if media_type.lower() not in (_FORM, _JSON):
        raise UnsupportedFormatError(
            "Send the body as multipart/form-data, as `curl -F` does, or as application/json, "
            "and say which in `Content-Type`."
        )
    body, upload = Body(http, front.settings.max_body_bytes), Upload(front)
    upload.declare(body.length)
    arguments = Arguments(op, upload, front.settings)
    async with front.admission.uploading(upload):
        if media_type.lower() == _FORM:
            await read_form(body.chunks(), parameters.get(b"boundary"), arguments)
        else:
            await read_json(body.chunks(), arguments)
    call = arguments.to_call().preferring(http.headers.get(PREFER, ""))
    return call, result_stem(op, arguments.filenames)
