"""Generate the Python stubs of gridwarp.proto: `python scripts/generate_stubs.py [DIRECTORY]`."""

import re
import sys
from pathlib import Path

from grpc_tools import protoc

SOURCES = Path(__file__).resolve().parents[1] / "api"
PROTO = "gridwarp/v1/gridwarp.proto"

# protoc makes its output refuse any runtime older than itself, which would force the newest
# protobuf and grpcio on every program that uses the SDK. The code behind these checks calls only
# what the oldest versions in pyproject.toml have.
VERSION_CHECKS = {
    "gridwarp_pb2.py": (
        r"from google\.protobuf import runtime_version .*?\n",
        r"_runtime_version\.ValidateProtobufRuntimeVersion\(.*?\n\)\n",
    ),
    "gridwarp_pb2_grpc.py": (r"import warnings\n", r"GRPC_GENERATED_VERSION = .*?\n    \)\n\n"),
}


def generate(directory: Path) -> None:
    outputs = [f"--{kind}_out={directory}" for kind in ("python", "pyi", "grpc_python")]
    if protoc.main(["protoc", f"--proto_path={SOURCES}", *outputs, PROTO]):
        sys.exit(f"{PROTO} does not compile.")
    for name, patterns in VERSION_CHECKS.items():
        stub = (directory / PROTO).with_name(name)
        code = stub.read_text()
        for pattern in patterns:
            code, count = re.subn(pattern, "", code, count=1, flags=re.DOTALL)
            if not count:
                sys.exit(f"{name} has nothing like {pattern!r}. Has protoc changed its output?")
        stub.write_text(code)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else SOURCES)
