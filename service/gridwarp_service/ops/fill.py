"""The option `fill`, which is numbers or a colour, as values of one image."""

from PIL import ImageColor

from gridwarp import InvalidInputError
from gridwarp.contract.pictures.rules import white_of
from gridwarp_service.formats import Input

_OPAQUE = 255


def fill_values(fill: tuple[float, ...] | str, image: Input) -> tuple[float, ...]:
    """Return one value, or one for each of the image's channels, in the image's own scale."""
    if isinstance(fill, str):
        return _levels_of(fill, image)
    if len(fill) not in (1, image.channels):
        raise InvalidInputError(
            f"`fill` has {len(fill)} values, but `{image.part}` has {image.channels} "
            "channels. Give one value, or one for each channel.",
            code="invalid_option",
        )
    return fill


def _levels_of(colour: str, image: Input) -> tuple[float, ...]:
    """Express a colour at the image's bit depth. Refuse it if the image cannot hold it."""

    def refuse(fault: str) -> InvalidInputError:
        detail = f"`fill` is the colour {colour}, but `{image.part}` {fault}. Give numbers."
        return InvalidInputError(detail, code="invalid_option")

    picture = image.encoded.picture
    if picture and picture.palette:
        raise refuse("holds palette indices under `mode=nearest`")
    if not (white := white_of(image.file_dtype)):
        raise refuse(f"holds {image.file_dtype}, in which no value is known to be white")
    white = (picture and picture.white) or white
    *levels, opacity = ImageColor.getcolor(colour, "RGBA")  # type: ignore[misc]
    has_alpha = picture.alpha if picture else image.channels == 4
    count = image.channels - has_alpha
    if count not in (1, 3):
        raise refuse(f"has {image.channels} channels, and is neither grey nor RGB")
    if count == 1 and len(set(levels)) > 1:
        raise refuse("is grey")
    if opacity != _OPAQUE and not has_alpha:
        raise refuse("has no alpha")
    return tuple(round(level * white / 255) for level in levels[:count] + [opacity] * has_alpha)
