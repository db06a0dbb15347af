"""What only a real CUDA device can show."""

import pytest
import torch

import gridwarp_kernels as gk

triton = pytest.importorskip("triton", reason="Triton exists on Linux only")
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def inputs(height=270, width=480):
    generator = torch.Generator("cuda").manual_seed(height)
    image = torch.rand(2, 3, height, width, device="cuda", generator=generator)
    return image, 9 * torch.randn(2, height, width, 2, device="cuda", generator=generator)


def work(image, flow, **options):
    return gk.resize(gk.warp(image, flow, **options), scale=0.4)


def test_new_sizes_paddings_and_alignments_compile_nothing(monkeypatch):
    work(*inputs())
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_post_compile_hook", lambda **k: compiled.append(k)
    )
    image, flow = inputs(33, 17)
    work(image, flow, padding="wrap", fill=[1, 2, 3])
    work(image[..., 1:], flow[:, :, 1:], padding="constant")
    gk.warp(image, flow, mask=True)
    assert compiled == []


def test_a_side_stream_gives_the_same_result():
    image, flow = inputs()
    expected = work(image, flow)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert work(image, flow).equal(expected)


def test_a_cuda_graph_replays_on_new_pixels():
    image, flow = inputs()
    work(image, flow)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work(image, flow)
    image.uniform_()
    graph.replay()
    assert result.equal(work(image, flow))


def test_a_cuda_graph_antialiases_by_new_matrices():
    image, matrix = inputs()[0], torch.eye(3, device="cuda")
    gk.transform(image, matrix[:2] * 0.5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = gk.transform(image, matrix[:2])
    matrix *= 0.5
    graph.replay()
    assert result.equal(gk.transform(image, matrix[:2]))


def test_the_ops_around_a_warp_never_wait_for_the_device():
    image, flow = inputs(100, 123)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = (
            gk.warp(image, flow, -flow, nodata=-1),
            gk.flow_invert(gk.flow_compose(flow / 50, flow / 50)),
            gk.splat(image, flow, image[:, 0], reduce="max"),
            gk.reproject(image, "equirect", width=64, yaw=33, antialias=False),
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.isfinite().any() for result in results)


def test_calls_never_wait_for_the_device():
    image, flow = inputs(100, 123)
    torch.cuda.set_sync_debug_mode("error")
    try:
        matrices = [1, 0, 3, 0, 1, 0], [1, 0.1, 0, 0, 1, 0], [0.02, 0, 0, 0, 0.5, 0]
        results = work(image, flow), *(gk.transform(image, matrix) for matrix in matrices)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.isfinite().all() for result in results)
