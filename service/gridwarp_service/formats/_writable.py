"""The refusals for a result that its format cannot hold."""

from gridwarp import InvalidInputError
from gridwarp.contract.options import Options
from gridwarp_service.formats._inputs import Input
from gridwarp_service.formats._record import ArrayWriter, PictureWriter


def check_writable(
    format: str,
    writer: PictureWriter | ArrayWriter,
    image: Input,
    options: Options,
    size: tuple[int, ...],
    batch: int,
) -> None:
    if options.mask and not writer.holds_mask:
        other = "npz" if isinstance(writer, ArrayWriter) else "png"
        raise _refusal(format, "a mask", f"Use `format={other}`, or leave `mask` out")
    if isinstance(writer, ArrayWriter):
        if options.range:
            raise InvalidInputError(
                f"`range` scales values into a picture, and {format} keeps them as they are. "
                "Leave it out, or use `format=png`.",
                code="invalid_option",
            )
        return

    tensor = "`format=npz`" if options.mask else "`format=npy`"
    cure = f"Use {tensor}"
    if len(size) != 2 and not writer.holds_volume:
        raise _refusal(format, "a volume", f"{cure} or `format=tiff`")
    if batch != 1:
        raise _refusal(format, f"a batch of {batch} images", cure)
    if image.channels not in writer.channels:
        raise _refusal(format, f"{image.channels} channels", cure)
    if max(size) > writer.max_side:
        raise _refusal(format, f"a side above {writer.max_side:,} pixels", cure)
    if writer.dtypes and image.file_dtype.name not in writer.dtypes and not options.range:
        raise InvalidInputError(
            f"`{image.part}` holds {image.file_dtype}, which {format} does not. Give "
            f"`range=lo,hi`, the values that become black and white, or use {tensor}.",
            code="range_required",
        )


def _refusal(format: str, what: str, cure: str) -> InvalidInputError:
    detail = f"The result's `format`, {format}, cannot hold {what}. {cure}."
    return InvalidInputError(detail, code="unwritable_result")
