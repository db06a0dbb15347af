"""Appends a `Picture` to a result's file as a JSON note, for a client that asks for it.

An npy file cannot say that its last channel is alpha, that 4095 is white or where a scan lies, and
a profile is too long for an HTTP header. With the note, `save` writes the file that the server
would have written.
"""

import struct

from pydantic import BaseModel, ConfigDict

from gridwarp.contract.pictures.record import Picture

_MARK = b"\0gridwarp picture note"
_END = struct.Struct(f"<I{len(_MARK)}s")


class _Note(BaseModel):
    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )
    picture: Picture


def write(picture: Picture) -> bytes:
    note = _Note(picture=picture).model_dump_json().encode()
    return note + _END.pack(len(note), _MARK)


def split(content: bytes) -> tuple[bytes, Picture | None]:
    """Split a reply's content into the file and its note, which is None if there is none."""
    if not content.endswith(_MARK):
        return content, None
    end = len(content) - _END.size
    start = end - _END.unpack_from(content, end)[0]
    return content[:start], _Note.model_validate_json(content[start:end]).picture
