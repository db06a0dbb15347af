"""What a result is called when it is saved. An upload's name gives it only harmless letters."""

import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import quote

from gridwarp.contract.ops import Op

_EXTENSION = re.compile(r"\.\w{1,11}(\.gz)?\Z", re.IGNORECASE)
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]+")
# File systems take 255 bytes, and the op and the extension are still to come.
_MAX_STEM_BYTES = 160


def result_stem(op: Op, uploads: Sequence[str]) -> str:
    """`photo-resize` for `photo.jpg`, so that it cannot replace its input; or else `resize`."""
    route = op.route.replace("/", "-")
    stem = _harmless_stem(uploads[0]) if len(uploads) == 1 else ""
    return f"{stem}-{route}" if stem else route


def content_disposition(filename: str) -> str:
    """RFC 6266's header, for a name that is made of a `result_stem` and an extension."""
    if filename.isascii():
        return f'attachment; filename="{filename}"'
    # curl reads only the plain parameter.
    plain = _BEYOND_ASCII.sub("_", filename)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(filename)}"


def _harmless_stem(path: str) -> str:
    """It has no folder, and cannot pass for a hidden file or a command's flag."""
    name = path.replace("\\", "/").rpartition("/")[2]
    stem = _EXTENSION.sub("", name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return "".join(each if _is_harmless(each) else "_" for each in stem).lstrip("._- ")


def _is_harmless(character: str) -> bool:
    """A letter, a mark or a digit of any script, or what commonly stands between them."""
    return unicodedata.category(character)[0] in "LMN" or character in "._- "
