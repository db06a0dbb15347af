"""Turn a result's array into a picture's H×W×C pixels, by the rules that the server follows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError

if TYPE_CHECKING:
    import PIL.Image

_MAX_CHANNELS = 4


def guess_layout(shape: tuple[int, ...]) -> str | None:
    """`CHW` or `HWC` if exactly one of the two candidate channel axes is short enough."""
    if len(shape) < 3:
        return "HW"
    first, last = shape[-3] <= _MAX_CHANNELS, shape[-1] <= _MAX_CHANNELS
    return None if first == last else "CHW" if first else "HWC"


def channels_last(array: NDArray[Any], layout: str | None, *, volume: bool) -> NDArray[Any]:
    """View a single image as H×W×C, or if `volume` allows it a single volume as D×H×W×C.

    The array may have a batch axis that `layout` lacks.
    """
    if layout is None:
        raise InvalidInputError(
            f"The result's shape, {array.shape}, does not tell where its channels are. "
            "Give `layout` in the call.",
            code="ambiguous_layout",
        )
    if "D" in layout and not volume:
        detail = "The result is a volume. Use `.numpy()`, or save it as .tiff or .npy."
        raise InvalidInputError(detail, code="unwritable_result")
    rank = 4 if "D" in layout else 3
    if "C" not in layout:
        array = array[..., np.newaxis]
    elif not layout.endswith("C"):
        array = np.moveaxis(array, -rank, -1)
    if array.ndim == rank + 1 and len(array) == 1:
        array = array[0]
    if array.ndim != rank or array.shape[-1] > _MAX_CHANNELS:
        raise InvalidInputError(
            f"A picture is one image of up to {_MAX_CHANNELS} channels, and the result is more. "
            "Use `.numpy()`, or save it as .npy.",
            code="unwritable_result",
        )
    return array


def quantise(
    values: NDArray[Any], low: float, high: float, dtype: type[np.uint8 | np.uint16]
) -> NDArray[Any]:
    """Stretch `low`..`high` over all of `dtype`, rounding to nearest. NaN becomes black."""
    if not low < high:
        raise InvalidInputError("`range` takes (lo, hi) with lo below hi.", code="invalid_option")
    top = white(dtype)
    with np.errstate(all="ignore"):
        wide = values.astype(np.promote_types(values.dtype, np.float32))
        scaled = np.nan_to_num((wide - low) * (top / (high - low)))
    pixels: NDArray[Any] = np.rint(scaled.clip(0, top)).astype(dtype)
    return pixels


def white(dtype: Any) -> int:
    return int(np.iinfo(dtype).max) if np.issubdtype(dtype, np.integer) else 1


def extent(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest finite value, which are never the same."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))


def mask_into_alpha(pixels: NDArray[Any], mask: NDArray[np.bool_], opaque: int) -> NDArray[Any]:
    mask = mask.reshape(*pixels.shape[:-1], 1)
    if pixels.shape[-1] in (2, 4):
        return np.concatenate([pixels[..., :-1], pixels[..., -1:] * mask], axis=-1)
    return np.concatenate([pixels, mask * pixels.dtype.type(opaque)], axis=-1)


def to_pil(pixels: NDArray[Any]) -> "PIL.Image.Image":
    from PIL import Image

    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
