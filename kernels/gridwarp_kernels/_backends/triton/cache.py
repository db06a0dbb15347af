"""Has Triton compile again what is damaged in its cache on disk.

Triton trusts any file that is there. One that was cut short fails every launch of its kernel, or
crashes the process that loads it.
"""

import json
import struct
from pathlib import Path

import triton
from triton.runtime.cache import FileCacheManager

# Its magic number, the offsets of its segment and section tables, and their entry sizes and counts.
_ELF_HEADER = struct.Struct("<4s28xQQ6xHHHH")


class _CheckedCache(FileCacheManager):
    """A damaged file counts as missing, so it is built again and written over."""

    def has_file(self, filename: str) -> bool:
        return _is_whole(Path(self.cache_dir, filename))

    def get_group(self, filename: str) -> dict[str, str] | None:
        group: dict[str, str] | None = super().get_group(filename)
        return group if group and all(_is_whole(Path(path)) for path in group.values()) else None


def check_cached_files() -> None:
    """Have Triton check the files that it has cached, unless the program chose its own cache."""
    if triton.knobs.cache.manager_class is None:
        triton.knobs.cache.manager_class = _CheckedCache


def _is_whole(path: Path) -> bool:
    try:
        content = path.read_bytes()
        if path.suffix == ".json":
            json.loads(content)
        return path.suffix not in (".cubin", ".so") or _is_whole_elf(content)
    except (OSError, ValueError, struct.error):
        return False


def _is_whole_elf(content: bytes) -> bool:
    """Tell whether an ELF file holds both its segment and its section table.

    One of them ends it.
    """
    magic, segments, sections, *sizes = _ELF_HEADER.unpack_from(content)
    end = max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
    return bool(magic == b"\x7fELF" and end <= len(content))
