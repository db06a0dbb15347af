"""What is special to the CPU backend: threads, wide loads, half floats and the code cache."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels._backends.cpu import threads
from gridwarp_kernels._backends.cpu.resize import one_pass
from gridwarp_kernels._tasks.caches import clear_plan_caches
from tests.kernels import test_gather
from tests.kernels.cases import MODES, Draw, assert_gradient_agrees, assert_same_bits, name, oracle
from tests.kernels.conftest import Target

CPU = Target("cpu", "cpu")

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs mprotect and fork")
dtypes = pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=name)


@pytest.fixture
def set_threads(monkeypatch):
    """Sets the thread count, and lets even small jobs use all of the threads."""
    before = torch.get_num_threads()
    monkeypatch.setattr(threads, "GRAIN", 64)
    clear_plan_caches()
    yield torch.set_num_threads
    clear_plan_caches()
    torch.set_num_threads(before)


def interleaved(image):
    return image.movedim(1, -1).contiguous().movedim(-1, 1)


def with_gaps(image):
    return torch.stack([image, image], dim=-1)[..., 0]


def scene(dtype, size=(97, 301), channels=3):
    draw = Draw((dtype, size))
    flow = draw.vectors(1, size, 3).float()
    return interleaved(draw.pixels((1, channels, *size), dtype)), flow


def results(image, flow):
    resized = [gk.resize(image, size, mode="bicubic") for size in [(64, 99), (20, 290), (200, 310)]]
    return [*gk.warp(image, flow, mask=True), *resized]


def assert_all_same(results, expected):
    for pair in zip(results, expected, strict=True):
        assert_same_bits(*pair)


def run_python(script, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dtypes
def test_bits_do_not_depend_on_the_thread_count(set_threads, dtype):
    inputs = scene(dtype)
    set_threads(1)
    expected = results(*inputs)
    for count in (2, 5):
        set_threads(count)
        assert_all_same(results(*inputs), expected)


def test_python_threads_may_call_at_once(set_threads):
    scenes = [scene(torch.uint8, (60 + k, 200 + k)) for k in range(8)]
    set_threads(3)
    with ThreadPoolExecutor(4) as callers:
        together = list(callers.map(lambda inputs: results(*inputs), scenes))
    for result, inputs in zip(together, scenes, strict=True):
        assert_all_same(result, results(*inputs))


def test_a_failed_piece_fails_the_call(set_threads):
    set_threads(3)
    with pytest.raises(ZeroDivisionError):
        threads.run_on_pool([lambda: None] * 9 + [lambda: 1 / 0], cost=10**9)


@dtypes
@pytest.mark.parametrize("mode", MODES)
def test_wide_loads_and_the_general_path_give_the_same_bits(mode, dtype):
    image, flow = scene(dtype, (23, 150))
    general = gk.warp(with_gaps(image), flow, mode=mode, fill=9)
    for dense in (image, image.contiguous()):
        assert_same_bits(gk.warp(dense, flow, mode=mode, fill=9), general)


@dtypes
@pytest.mark.parametrize("channels", [3, 7])
def test_resize_gives_the_same_bits_in_every_layout(channels, dtype):
    image, _ = scene(dtype, channels=channels)
    expected = gk.resize(image, (50, 77))
    for other in (image.contiguous(), with_gaps(image)):
        assert_same_bits(gk.resize(other, (50, 77)), expected)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", ["zeros", "border", ("border", "zeros")])
def test_a_window_moved_inside_gives_the_bits_of_padding(padding, mode):
    image = Draw("window").pixels((1, 1, 4, 5), torch.float32) - 0.5
    image[0, 0, ::3, ::4], image[0, 0, 1, 1], image[0, 0, 2, 3] = -0.0, torch.nan, torch.inf
    places = torch.tensor(
        [-9, -1.5, -1, -0.25, -1e-10, 0, 0.5, 2, 3, 3.5, 4, 4.75, 5, 9, torch.nan]
    )
    positions = torch.cartesian_prod(places, places)[None, None]
    options = {"mode": mode, "padding": padding, "fill": 7}
    found, general = (gk.remap(each, positions, **options) for each in (image, with_gaps(image)))
    assert found.isnan().equal(general.isnan())
    assert_same_bits(found.nan_to_num(), general.nan_to_num())


@pytest.mark.lengthy
@dtypes
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("channels", [1, 3, 70])
def test_one_pass_gives_the_bits_of_two(monkeypatch, channels, mode, dtype):
    image, _ = scene(dtype, (47, 37), channels)
    if os.name == "posix":
        image = fenced(image, at_end=True)

    def resized(is_one_pass):
        clear_plan_caches()
        monkeypatch.setattr(one_pass, "is_better", lambda *_: is_one_pass)
        sizes = (5, 33), (40, 9), (50, 60)  # y comes first in the first.
        return [gk.resize(image, size, mode=mode, antialias=False) for size in sizes]

    assert_all_same(resized(True), resized(False))
    clear_plan_caches()


def fenced(tensor, at_end):
    """A dense copy that touches a page which faults when read."""
    page = mmap.PAGESIZE
    room = tensor.nbytes + -tensor.nbytes % page
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * page), dtype=torch.uint8)
    for offset in (0, page + room):
        fence = ctypes.c_void_p(memory.data_ptr() + offset)
        assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(page), 0) == 0
    start = page + (room - tensor.nbytes if at_end else 0)
    flat = memory[start : start + tensor.nbytes].view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


@posix_only
@dtypes
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("at_end", [False, True])
def test_loads_stay_inside_the_tensors(at_end, channels, dtype):
    image, _ = scene(dtype, (9, 37), channels)
    # A row for each place near two corners, so that whole vectors read there.
    places = torch.cartesian_prod(torch.arange(-2, 39), torch.tensor([-1, 0, 1, 6, 7, 8])) + 0.25
    positions = places[None, :, None].repeat(1, 1, 19, 1)
    guarded = fenced(image, at_end)
    for mode in MODES:
        result = gk.remap(guarded, fenced(positions, at_end), mode=mode)
        assert_same_bits(result, gk.remap(image, positions, mode=mode))
    shrink = partial(
        gk.remap, map=positions + torch.arange(19.0)[:, None] % 2 * 1.5, antialias=True
    )
    assert_same_bits(shrink(guarded), shrink(image))
    for size in [(9, 20), (4, 37)]:
        assert_same_bits(gk.resize(guarded, size), gk.resize(image, size))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name)
def test_half_floats_convert_as_in_torch(dtype):
    def convert(values, to):
        result = gk.resize(values.view(1, 1, 1, -1), (1, len(values)), out_dtype=to).flatten()
        assert result.isnan().equal(values.isnan())
        assert_same_bits(result[~values.isnan()], values[~values.isnan()].to(to))

    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    convert(every, torch.float32)
    ties = ((every[1:].double() + every[:-1].double()) / 2).float()
    beside = [ties.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    limits = torch.tensor([65519.0, 65520.0, 3.4e38])
    convert(torch.cat([every.float(), ties, *beside, limits]), dtype)


@pytest.mark.parametrize("padding", ["zeros", "border", "wrap"])
@pytest.mark.parametrize("size", [(41, 300), (7, 5, 20), (40, 3, 20)])
def test_scatter_has_the_same_bits_wherever_threads_cut_the_image(set_threads, size, padding):
    draw = Draw((size, padding))
    image, flow = draw.pixels((2, 3, *size), torch.float32), draw.vectors(2, size, 3).float()
    flow[0, 0] += 100
    options = {"reduce": "sum", "padding": padding}
    set_threads(1)
    expected = gk.splat(image, flow, **options)
    assert_gradient_agrees(expected, oracle(gk.splat, image, flow, **options))
    for count in (2, 3, 7):
        set_threads(count)
        assert_same_bits(gk.splat(image, flow, **options), expected)
        assert_same_bits(gk.splat(interleaved(image)[1:], flow[1:], **options), expected[1:])


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_gradients_of_rows_longer_than_a_span_with_pixels_that_are_not_finite(mode):
    image, flow = scene(torch.float32, (23, 300))
    image[0, 1, 5::7, 3::20] = torch.nan
    flow = flow.where(Draw(mode).rand(*flow.shape) < 0.7, flow.round())
    grad = Draw("grad").pixels(image.shape, torch.float32)

    def gradients(backend, *inputs):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        result = gk.warp(*leaves, mode=mode, backend=backend)
        return torch.autograd.grad(result, leaves, grad.to(result))

    exact = gradients("reference", image.double(), flow.double())
    for found, expected in zip(gradients("cpu", image, flow), exact, strict=True):
        assert found.isnan().equal(expected.isnan())
        assert_gradient_agrees(found.nan_to_num(), expected.nan_to_num())


@dtypes
@pytest.mark.parametrize("linear", [[[2, 0.1], [-0.1, 2]], [[1.1, 0.4], [0.02, 2.7]]])
def test_antialiasing_across_spans_and_layouts(linear, dtype):
    image, _ = scene(dtype, (60, 620))
    matrix = [[*linear[0], -5.3], [*linear[1], 12.1]]
    options = {"inverse": True, "height": 20, "width": 300, "antialias": True}
    options |= {"padding": "constant", "fill": 0.5}
    general = test_gather.check(CPU, "matrix", with_gaps(image), matrix, "bilinear", **options)
    for dense in (image, image.contiguous()):
        guarded = fenced(dense, at_end=True) if os.name == "posix" else dense
        assert_same_bits(gk.transform(guarded, matrix, **options), general)


@pytest.mark.parametrize("flow_size", [(3, 77), (6, 599), (20, 1500)])
def test_coarse_and_fine_flows_across_spans(flow_size):
    image, _ = scene(torch.float32, (7, 600))
    flow = Draw(flow_size).vectors(1, flow_size, 2).float()
    test_gather.check(CPU, "flow", image, flow, "bilinear", flow_resize="keep")


@posix_only
def test_offsets_beyond_32_bits():
    image, flow = scene(torch.uint8, (6, 80))
    # Pages that are never touched take no memory.
    memory = torch.frombuffer(mmap.mmap(-1, 5 * 2**30 + 240), dtype=torch.uint8)
    spread = memory.as_strided(image.shape, (0, 1, 2**30, 3)).copy_(image)
    assert_all_same(results(spread, flow / 4), results(image, flow / 4))


@posix_only
@pytest.mark.lengthy
def test_a_forked_child_gets_threads_of_its_own():
    run_python("""
        import os, signal, threading, numpy as np, torch, gridwarp_kernels as gk
        from gridwarp_kernels.batch import observed_by
        from tests.kernels.test_progress import Counter
        torch.set_num_threads(2)
        image = torch.from_numpy(np.random.default_rng(0).random((1, 1, 900, 900), "f"))
        flow = torch.tensor([0.5, 1.25]).expand(1, 900, 900, 2)

        def warp_on_the_pool():
            with observed_by(Counter()):
                return gk.warp(image, flow).numpy()

        expected = warp_on_the_pool()
        if os.fork() == 0:
            signal.alarm(60)
            same = np.array_equal(warp_on_the_pool(), expected)
            os._exit(0 if same and threading.active_count() > 1 else 1)
        assert os.wait()[1] == 0
    """)


HALVE = """
    import torch, gridwarp_kernels as gk
    print(gk.resize(torch.tensor([[[[1.0, 3.0]]]]), (1, 1)).item())
"""


@pytest.mark.lengthy
def test_a_second_process_loads_compiled_code_from_disk(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    first, second = (run_python(HALVE, **settings) for _ in range(2))
    assert "data saved" in first
    assert "data loaded" in second
    assert "data saved" not in second
    assert first.endswith("2.0\n")
    assert second.endswith("2.0\n")


@pytest.mark.lengthy
def test_kernels_run_where_no_cache_can_be_written():
    # File modes would not stop root, so refuse the probe that Numba tries each directory with.
    read_only = """
    import tempfile, torch, gridwarp_kernels
    def refuse(*args, **kwargs):
        raise PermissionError("read-only file system")
    tempfile.TemporaryFile = refuse
    """
    assert run_python(read_only + HALVE, NUMBA_DEBUG_CACHE="1") == "2.0\n"
