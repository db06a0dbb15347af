"""Damages a file at random: its bytes, a TIFF's tags, or a PNG's chunks under valid checksums."""

import re
import struct
import zlib

EXTREMES = [bytes([byte]) * count for byte in (0, 1, 0x7F, 0x80, 0xFF) for count in (1, 2, 4, 8)]
WORDS = [*b'-1 1e999 nan [] {} null [[[[ "'.split(), b"9" * 30, b"&a [*a]", b"\n"]
# Those that say how a TIFF's pixels are laid out and coded.
TAGS = [*range(254, 260), 262, 266, 273, 274, 277, 278, 279, 284, 292, 317, *range(322, 326)]
TAGS += [338, 339, *range(512, 516), *range(519, 522), 530, 32997, 32998]
TAG_VALUES = [*range(9), 12, 16, 17, 24, 32, 48, 64, 255, 32773, 65535]
ENTRY = struct.Struct("<HHI4s")


def mutated(file, draw):
    if file.startswith(b"II*\0") and draw.random() < 0.6:
        return retagged(file, *(_any_tag(draw) for _ in range(draw.choice([1, 1, 2, 3]))))
    file = bytearray(file)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = int(len(file) * draw.random() ** draw.choice([1, 3]))  # Headers come first.
        patch = draw.choice([draw.randbytes(1), draw.choice(EXTREMES), draw.choice(WORDS)])
        match draw.randrange(10):
            case 0:
                del file[at : at + draw.choice([1, 4, len(file)])]
            case 1:
                file[at:at] = patch
            case 2:
                file[at:at] = file[at : at + draw.randrange(64)]
            case 3 | 4 if at < len(file):  # A size or a count that is only a little off.
                file[at] = (file[at] + draw.choice([-1, 1, 2, 8])) % 256
            case _:
                file[at : at + len(patch)] = patch
    return _with_checksums(file) if draw.random() < 0.7 else bytes(file)


def retagged(file, *changes):
    """A little-endian TIFF with other tags on its first page.

    Each change is a tag, its one or two values or none, and whether the old entry stays too.
    """
    (start,) = struct.unpack_from("<I", file, 4)
    end = start + 2 + ENTRY.size * struct.unpack_from("<H", file, start)[0]
    entries = list(ENTRY.iter_unpack(file[start + 2 : end]))
    for tag, values, keeps_old in changes:
        entries = [entry for entry in entries if keeps_old or entry[0] != tag]
        if values:
            entries.insert(0, (tag, 3, len(values), struct.pack(f"<{len(values)}H", *values)))
    packed = (ENTRY.pack(*entry) for entry in sorted(entries, key=lambda entry: entry[0]))
    directory = struct.pack("<H", len(entries)) + b"".join(packed) + file[end : end + 4]
    return file[:4] + struct.pack("<I", len(file)) + file[8:] + directory


def _any_tag(draw):
    values = draw.choices(TAG_VALUES, k=draw.choice([0, 1, 1, 1, 2]))
    return draw.choice(TAGS), values, draw.random() < 0.2


def _with_checksums(file):
    """Mend a PNG's checksums, which would otherwise keep the damage from its decoder."""
    for found in list(re.finditer(rb"IHDR|PLTE|tRNS|IDAT", file)):
        start = found.start()
        end = start + 4 + int.from_bytes(file[start - 4 : start])
        if end + 4 <= len(file):
            file[end : end + 4] = zlib.crc32(file[start:end]).to_bytes(4)
    return bytes(file)
