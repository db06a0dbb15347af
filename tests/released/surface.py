"""The public surface, as lines of the form `SECTION NAME...: fact | fact`.

Each section yields rows of a name and its facts. A later version is compatible while it keeps every
name and fact, and requires nothing new. All is reached as a user would reach it, so private modules
are free to move.
"""

import ast
import inspect
import re
import socket
import typing
from collections import defaultdict
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import grpc
import typer
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.rpc.status_pb2 import Status
from prometheus_client.parser import text_string_to_metric_families

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1 import gridwarp_pb2_grpc
from tests.service.forms import make_flow, make_image, npy, post

IMAGE, FLOW = make_image(), make_flow()
WARP = {"image": IMAGE, "flow": FLOW}
REQUIRED = "required"

PROTOCOLS = {"__exit__": "with", "__aexit__": "async with", "_repr_png_": "shown in notebooks"}
# The words that docs/formats.md accepts, but the OpenAPI schema does not list.
SPELLINGS = {
    "padding": "zeros border reflection symmetric wrap constant "
    "zero replicate edge clamp reflect_101 circular",
    "padding_mode": "wrap",
    "border_mode": "wrap",
    "interpolation": "nearest",
    "fill_value": "1",
    "mode": "linear trilinear cubic tricubic nearest-exact lanczos3 BICUBIC",
    "precision": "float16 half bfloat16 float32 float64 double",
    "format": "jpg tif",
    "antialias": "true 1 yes on false 0 no off",
}
# Each provokes another code.
REFUSED_FORMS = [
    ("twirl", WARP),
    ("warp", {"image": IMAGE}),
    ("warp", {"image": IMAGE, "field_id": "cafe"}),
    ("warp", {"image": [IMAGE] * 3, "flow": [FLOW] * 2}),
    ("warp", WARP | {"mood": "calm"}),
    ("warp", WARP | {"mode": "area"}),
    ("warp", WARP | {"mask": True}),
    ("warp", WARP | {"layout": "NCHW"}),
    ("warp", WARP | {"flow": FLOW[1:]}),
    ("warp", WARP | {"flow": FLOW[..., 0]}),
    ("warp", WARP | {"image": b"frame.png"}),
    ("warp", WARP | {"image": npy(IMAGE)[:-1]}),
    ("warp", WARP | {"image": IMAGE[:0]}),
    ("warp", WARP | {"image": IMAGE[:3]}),
    ("warp", WARP | {"image": IMAGE / 255, "format": "png"}),
    ("resize", {"image": IMAGE, "scale": 1e8}),
    ("transform", {"image": IMAGE, "matrix": "1,2,0,2,4,0"}),
]
# These need a server that is slow, full or broken, so the source is searched for them.
RARE_CODES = (
    "client_left deadline_exceeded download_timeout not_ready unexpected_reply upload_timeout "
    "worker_crashed"
)


def python(server):
    with gridwarp.Client(server.url) as client:
        instances = [
            client.warp(IMAGE, FLOW),
            client.backward("warp", IMAGE, FLOW, grad=IMAGE),
            client.store_field(FLOW),
            gridwarp.GridwarpError(""),
            gridwarp.RequestWarning("", ""),
        ]
    for instance in instances:
        for name in dir(instance):
            if not name.startswith("_") and not hasattr(Exception, name):
                is_method = callable(getattr(instance, name, None))
                yield f"gridwarp.{type(instance).__name__}.{name}", not is_method and "attribute"
    for module in map(import_module, ["gridwarp", "gridwarp_kernels"]):
        yield from _exported(module.__name__, module)
    yield (f"{gridwarp_pb2_grpc.__name__}.{gridwarp_pb2_grpc.GridwarpStub.__name__}",)
    yield from _unimported("gridwarp_service.ray_serve", "build_app")


def rest(server):
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            name, reply = f"{method.upper()} {path}", route["responses"]["200"]
            yield name, *reply.get("content", ()), *reply.get("headers", ())
            for media_type, body in route.get("requestBody", {}).get("content", {}).items():
                owner = f"{name} json" if media_type == "application/json" else name
                for field, schema in body["schema"]["properties"].items():
                    yield (
                        f"{owner} {field}",
                        *(["file"] if schema.get("format") == "binary" else _types(schema)),
                        field in body["schema"].get("required", ()) and REQUIRED,
                        *(f"default {each}" for each in _told_defaults(schema)),
                        *map(repr, schema.get("enum", ())),
                    )
    for path in ("/", "/docs", "/healthz", "/readyz"):
        yield f"GET {path}", f"answers {server.http.get(path).status_code}"
    for option, words in SPELLINGS.items():
        for word in words.split():
            # Getting as far as the flow's size shows that the option was read, and runs no kernel.
            reply = post(server, "warp", image=IMAGE, flow=FLOW[1:], **{option: word})
            yield f"spelling {option}", reply.json()["code"] == "size_mismatch" and word
    headers = post(server, "warp", **WARP).headers
    yield "reply headers", *(name for name in headers if name.startswith(("x-", "server-")))
    yield "reply server-timing", *re.findall(r"(\w+);dur=", headers.get("server-timing", ""))
    yield "reply problem", *post(server, "twirl", **WARP).json()
    yield "reply /v1/fields", *post(server, "fields", field=FLOW).json()
    yield from _keys("reply /v1/info", server.http.get("/v1/info").json())


def error(server):
    unfinished = {"content-type": "multipart/form-data; boundary=b"}
    replies = [post(server, route, **form) for route, form in REFUSED_FORMS]
    replies += [server.http.get("/v1/warp"), server.http.post("/v1/warp", headers=unfinished)]
    for reply in replies:
        yield reply.json()["code"], f"REST {reply.status_code}"

    image, flow = [{"file": npy(IMAGE)}], [{"file": npy(FLOW)}]
    with grpc.insecure_channel(server.grpc_url.removeprefix("grpc://")) as channel:
        stub = gridwarp_pb2_grpc.GridwarpStub(channel)
        for method, request in [
            (stub.Backward, pb.BackwardRequest()),
            (stub.Warp, pb.WarpRequest(image=[{"tensor": {"shape": [1, 1]}}], flow=flow)),
            (stub.Warp, pb.WarpRequest(image=[{"file": b"frame.png"}], flow=flow)),
            (stub.Warp, pb.WarpRequest(image=image, field_id="cafe")),
            (stub.Resize, pb.ResizeRequest(image=image, scale=1e8)),
        ]:
            call = method.future(request).exception()
            details = dict(call.trailing_metadata())["grpc-status-details-bin"]
            refusal = pb.Error.FromString(Status.FromString(details).details[0].value)
            yield refusal.code, f"gRPC {call.code().name} {refusal.http_status}"

    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in (silent, closed)]
        for url, op in [*((url, "warp") for url in urls), ("ftp://", "warp"), (urls[1], "twirl")]:
            try:
                with gridwarp.Client(url, timeout=0.05, retries=0) as client:
                    client.backward(op, IMAGE, FLOW, grad=IMAGE)
            except gridwarp.GridwarpError as raised:
                yield raised.code, f"SDK {raised.status} {type(raised).__name__}"

    folders = [Path(find_spec(name).origin).parent for name in ("gridwarp", "gridwarp_service")]
    source = b"".join(file.read_bytes() for folder in folders for file in folder.rglob("*.py"))
    yield from ((code,) for code in RARE_CODES.split() if f'"{code}"'.encode() in source)


def proto(server):
    file = FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    for service in file.service:
        for method in service.method:
            takes = "stream " * method.client_streaming + method.input_type[1:]
            gives = "stream " * method.server_streaming + method.output_type[1:]
            yield f"{file.package}.{service.name}/{method.name}", f"takes {takes}", f"gives {gives}"
    for enum in file.enum_type:
        yield enum.name, *(f"{value.name} = {value.number}" for value in enum.value)
    for message in file.message_type:
        yield from _message(message.name, message)


def cli(server):
    for name, command in typer.main.get_command(
        import_module("gridwarp._cli").app
    ).commands.items():
        yield (name,)
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            is_argument = each in arguments
            yield (
                f"{name} #{arguments.index(each)}" if is_argument else f"{name} {each.opts[0]}",
                each.name if is_argument else "switch" if each.is_flag else "takes a value",
                REQUIRED if each.required else each.default is not None and _default(each.default),
                each.envvar,
                *each.opts[1:],
                *each.secondary_opts,
            )


def setting(server):
    module = find_spec("gridwarp_service.settings") or find_spec("gridwarp_service._settings")
    settings = import_module(module.name).Settings
    for name, field in settings.model_fields.items():
        variable = field.validation_alias or settings.model_config["env_prefix"] + name
        # A default that is computed depends on the host.
        default = REQUIRED if field.is_required() else _default(field.default)
        yield variable.upper(), not field.default_factory and default, *_words(field.annotation)


def metric(server):
    post(server, "warp", **WARP)  # Some series appear with the first request.
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if sample.name.startswith("gridwarp_") and not sample.name.endswith("_created"):
                yield sample.name, family.type, *(f"label {label}" for label in sample.labels)


SECTIONS = {each.__name__: each for each in (python, rest, error, proto, cli, setting, metric)}


def survey(section, server):
    """The facts of each name in a section, as it is now."""
    surface = defaultdict(dict)
    for name, *facts in SECTIONS[section](server):
        surface[f"{section} {name}"] |= dict.fromkeys(filter(None, facts))
    return {name: list(facts) for name, facts in sorted(surface.items())}


def to_lines(surface):
    return [f"{name}: {' | '.join(facts)}" if facts else name for name, facts in surface.items()]


def from_lines(lines):
    rows = (line.partition(": ") for line in lines)
    return {name: facts.split(" | ") if facts else [] for name, _, facts in rows}


def breaks(released, current):
    """A sentence for each thing that would stop a program written for the release."""
    for name, facts in released.items():
        if name not in current:
            yield f"{name} is gone"
        elif lost := [fact for fact in facts if fact not in (REQUIRED, *current[name])]:
            yield f"{name} has lost [{' | '.join(lost)}] and is now [{' | '.join(current[name])}]"
    for name, facts in current.items():
        owner = name.rpartition(" ")[0]
        is_released = owner in released or owner in SECTIONS
        if is_released and REQUIRED in facts and REQUIRED not in released.get(name, ()):
            yield f"{name} is newly required"


def _exported(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from _exported(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield from _class(name, value)
    elif typing.get_origin(value):
        yield name, *_words(value)
    elif callable(value):
        yield from _signature(name, value)
    else:
        yield name, "attribute"


def _class(name, cls):
    known = {
        *(getattr(gridwarp, each) for each in gridwarp.__all__),
        Exception,
        Mapping,
        list,
        tuple,
    }
    bases = [base for base in cls.__mro__[1:] if base in known]
    yield name, *(f"extends {base.__name__}" for base in bases)
    yield name, *(use for member, use in PROTOCOLS.items() if hasattr(cls, member))
    if not issubclass(cls, list | tuple):
        yield from _signature(f"{name}()", cls.__init__)
    for member, value in inspect.getmembers(cls):
        if not member.startswith("_") and not any(hasattr(base, member) for base in bases):
            yield from _exported(f"{name}.{member}", value)
    # An error with public subclasses spans several statuses.
    if issubclass(cls, Exception) and known.isdisjoint(cls.__subclasses__()):
        yield name, f"status {cls.status}"


def _signature(name, function):
    yield name, "callable"
    for form in (function, *typing.get_overloads(function)):
        parameters = [p for p in inspect.signature(form).parameters.values() if p.name != "self"]
        for position, each in enumerate(parameters):
            if each.kind is each.VAR_KEYWORD:
                for keywords in typing.get_args(each.annotation):
                    for key, hint in typing.get_type_hints(keywords).items():
                        is_required = key in keywords.__required_keys__
                        yield f"{name} {key}", "keyword", is_required and REQUIRED, *_words(hint)
            elif form is not function:
                yield f"{name} {each.name}", *_words(each.annotation)
            elif each.kind is not each.VAR_POSITIONAL:
                yield (
                    f"{name} {each.name}",
                    each.kind is not each.KEYWORD_ONLY and f"position {position}",
                    each.kind is not each.POSITIONAL_ONLY and "keyword",
                    REQUIRED if each.default is each.empty else _default(each.default),
                    *_words(each.annotation),
                )


def _unimported(module, name):
    """The signature of a function whose module needs a package that may be absent."""
    for node in ast.parse(Path(find_spec(module).origin).read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            yield from _signature(f"{module}.{name}", eval(f"lambda {ast.unparse(node.args)}: 0"))


def _words(hint):
    """The strings that a type's `Literal`s allow."""
    if typing.get_origin(hint) is typing.Literal:
        return [repr(word) for word in typing.get_args(hint) if isinstance(word, str)]
    return [word for inner in typing.get_args(hint) for word in _words(inner)]


def _types(schema):
    if "anyOf" in schema:
        return [kind for choice in schema["anyOf"] for kind in _types(choice)]
    return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]


def _told_defaults(schema):
    return re.findall(r" Default: (\S+)\.$", schema.get("description", ""))


def _default(value):
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return f"default {float(value):.15g}" if is_number else f"default {value!r}"


def _keys(name, value):
    if isinstance(value, list):
        yield from _keys(f"{name}[]", value[0] if value else None)
    elif isinstance(value, dict):
        yield name, *value
        for key, inner in value.items():
            yield from _keys(f"{name} {key}", inner)


def _message(name, message):
    yield (name,)
    for field in message.field:
        kind = field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
        if field.label == field.LABEL_REPEATED:
            presence = "repeated"
        elif field.proto3_optional:
            presence = "optional"
        elif field.HasField("oneof_index"):
            presence = f"oneof {message.oneof_decl[field.oneof_index].name}"
        else:
            presence = "singular"
        yield f"{name}.{field.name}", f"number {field.number}", kind, presence
    for nested in message.nested_type:
        yield from _message(f"{name}.{nested.name}", nested)
