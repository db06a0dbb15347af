"""The outer loop, which takes each span through the stages."""

from itertools import islice

from gridwarp_kernels._backends.cpu.gather.job import MAX_AXES, Span, read_job
from gridwarp_kernels._backends.cpu.simd.control import loop, unravel, when
from gridwarp_kernels._backends.cpu.simd.jit import call, kernel
from gridwarp_kernels._backends.cpu.simd.memory import job_words
from gridwarp_kernels._backends.cpu.simd.values import Value, constant, minimum


@kernel
def sweep(axis_count: int, address: Value, scratch: Value) -> None:
    job, axes = read_job(address, axis_count)
    width = axes[0].out_size
    spans_per_row = (width + job.span - 1) // job.span
    for index in loop(*islice(job_words(address), 2)):
        *origin, n = unravel(index, [spans_per_row, *(axis.out_size for axis in axes[1:])])
        origin[0] *= job.span
        field = job.field + n * job.field_batch
        out = job.out + n * job.out_batch
        mask = job.mask + n * job.mask_batch
        for position, axis in zip(origin, axes, strict=True):
            field += position * axis.field_step
            out += position * axis.out_step
            mask += position * axis.mask_step
        length = minimum(width - origin[0], job.span)
        origin += [constant(0)] * (MAX_AXES - axis_count)
        Span(length, job.image + n * job.image_batch, field, out, mask, *origin).write(scratch)

        call(job.locate, address, scratch)
        with when(job.interior != 0):
            call(job.interior, address, scratch)
        call(job.rim, address, scratch)
        call(job.write, address, scratch)
