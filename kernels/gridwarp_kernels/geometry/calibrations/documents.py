"""A calibration file's entries, whatever its syntax. Numbers may still be text.

Each syntax has ways to make a small file stand for a huge one, so each is checked as it is read.
"""

import io
import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import yaml
from numpy.lib import format as npy
from numpy.typing import NDArray

_MAX_DEPTH, _MAX_VALUES = 32, 2**17
# No matrix or name is longer. Larger entries are the views that the calibration was made from.
_MAX_ENTRY_BYTES, _MAX_ENTRIES = 2**12, 2**8
# OpenCV's first line, `%YAML:1.0`, is no YAML. Files that were joined have several.
_DIRECTIVE = re.compile(r"^%.*", re.MULTILINE)
# OpenCV writes `{ size:[ 9, 6 ] }` and reads `width:640`. libyaml needs a space after the colon.
_TIGHT_COLON = re.compile(r"(^ *[A-Za-z_][\w.]*:(?=[-.0-9])|:(?=[\[{]))", re.MULTILINE)
# OpenCV writes comments into JSON. A string or a comment that is never closed matches to the end
# of the file, so that nothing is scanned twice.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
# This loader builds only text, lists and dicts, and passes over tags such as !!opencv-matrix.
_LOADER = yaml.CBaseLoader


def text_of(file: bytes) -> str:
    """Decode a file. An npz has no text."""
    if file.startswith(b"PK"):
        return ""
    return io.TextIOWrapper(io.BytesIO(file), json.detect_encoding(file), "replace").read().strip()


def content_lines(text: str) -> Iterator[str]:
    """Yield the lines that hold more than spaces and a `#` comment, without those."""
    lines = (line.partition("#")[0].strip() for line in io.StringIO(text))
    return filter(None, lines)


def read_entries(file: bytes, text: str) -> Mapping[Any, Any]:
    """Parse an npz, JSON, XML or YAML file. On a damaged one this may raise almost anything."""
    if file.startswith(b"PK"):
        return _from_npz(file)
    if not text:
        raise ValueError("it is empty")
    if text.startswith(("{", "//", "/*")):
        return dict(json.loads(_STRING_OR_COMMENT.sub(r"\1", text) if "/" in text else text))
    return _from_xml(text) if text.startswith("<") else _from_yaml(text)


class _Tally:
    """Counts values and their nesting as a parser meets them, and raises at either limit."""

    def __init__(self) -> None:
        self._depth = self._values = 0

    def add(self, *, opens: bool) -> None:
        self._values += 1
        self._depth += opens
        if self._depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if self._values > _MAX_VALUES:
            raise ValueError(f"it has over {_MAX_VALUES:,} values. Leave out its tables of views")

    def close(self) -> None:
        self._depth -= 1


def _from_yaml(text: str) -> dict[Any, Any]:
    if "%TAG" in text:  # Its prefix would be copied into every tag.
        raise ValueError("it has a %TAG directive")
    text, tally = _TIGHT_COLON.sub(r"\1 ", _DIRECTIVE.sub("", text)), _Tally()
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.NodeEvent):
            tally.add(opens=isinstance(event, yaml.CollectionStartEvent))
        elif isinstance(event, yaml.CollectionEndEvent):
            tally.close()
    documents = [each for each in yaml.load_all(text, _LOADER) if each]
    if not all(isinstance(document, dict) for document in documents):
        raise ValueError("it has no named entries")
    return {key: value for document in documents for key, value in document.items()}


def _from_xml(text: str) -> dict[Any, Any]:
    """Parse with expat, since ElementTree's parser would expand entities and namespaces."""
    parser, tree, tally = expat.ParserCreate(), ElementTree.TreeBuilder(), _Tally()

    def start(tag: str, _: object) -> None:
        tally.add(opens=True)
        tree.start(tag, {})

    def end(tag: str) -> None:
        tally.close()
        tree.end(tag)

    def check_doctype(name: str, system: object, public: object, has_definitions: bool) -> None:
        if has_definitions:
            raise ValueError("its DOCTYPE defines entities or attributes")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = tree.data, check_doctype
    parser.Parse(text, True)
    return dict(_value_of(tree.close()))


def _value_of(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _value_of(child) for child in element}
    words = [word.strip('"') for word in (element.text or "").split()]
    return words[0] if len(words) == 1 else words


def _from_npz(file: bytes) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        small = [each for each in archive.infolist() if each.file_size <= _MAX_ENTRY_BYTES]
        for entry in (each for each in small[:_MAX_ENTRIES] if each.filename.endswith(".npy")):
            # zipfile bounds what it inflates only for these two, and only if given a length.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it has a compression that NumPy does not use")
            with archive.open(entry) as stream:
                array = _from_npy(stream.read(_MAX_ENTRY_BYTES), entry.filename)
            if array is not None:
                arrays[entry.filename.removesuffix(".npy")] = array
    return arrays


def _from_npy(content: bytes, name: str) -> NDArray[Any] | None:
    """Read one array of an npz.

    Return None for objects, such as lists of views, which no one needs.
    """
    stream = io.BytesIO(content)
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.kind not in "biufSU":
        return None
    # An array of shape (10⁷, 0) takes no bytes, and yet has ten million rows.
    if math.prod(max(side, 1) for side in shape) > _MAX_ENTRY_BYTES:
        raise ValueError(f"its `{name}` claims the shape {shape}, which it is too short for")
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
