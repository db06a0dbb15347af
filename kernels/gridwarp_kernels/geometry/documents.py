"""A calibration file's entries, whatever its syntax. Numbers may still be text."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

# No matrix or name is longer. Larger entries are the views that the calibration was made from.
_MAX_ENTRY_BYTES, _MAX_ENTRIES = 2**12, 2**8
# OpenCV's first line, `%YAML:1.0`, is no YAML. Files that were joined have several.
_DIRECTIVE = re.compile(r"^%YAML.*", re.MULTILINE)


def read_entries(file: bytes) -> Mapping[Any, Any]:
    """On a damaged file, its parser may raise almost anything."""
    if file.startswith(b"PK"):
        return _from_npz(file)
    text = file.decode(json.detect_encoding(file), errors="replace").strip()
    if text.startswith("{"):
        return dict(json.loads(text))
    if text.startswith("<"):
        return dict(_from_xml(ElementTree.fromstring(text)))
    # This loader builds only text, lists and dicts, and passes over tags such as !!opencv-matrix.
    documents = [each for each in yaml.load_all(_DIRECTIVE.sub("", text), yaml.BaseLoader) if each]
    if not all(isinstance(document, dict) for document in documents):
        raise ValueError("it has no named entries")
    return {key: value for document in documents for key, value in document.items()}


def _from_npz(file: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        small = [each for each in archive.infolist() if each.file_size <= _MAX_ENTRY_BYTES]
        contents = {each.filename: archive.read(each) for each in small[:_MAX_ENTRIES]}
    # Lists of views are often saved as objects. Nothing is unpickled, and nothing needs them.
    return {
        name.removesuffix(".npy"): np.load(io.BytesIO(content), allow_pickle=False)
        for name, content in contents.items()
        if name.endswith(".npy") and b"'|O'" not in content
    }


def _from_xml(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _from_xml(child) for child in element}
    words = [word.strip('"') for word in (element.text or "").split()]
    return words[0] if len(words) == 1 else words
