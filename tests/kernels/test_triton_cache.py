"""Triton's compiled kernels, in memory and on disk, in processes that compile for an absent GPU."""

import os
import sysconfig

import pytest

from tests.kernels.test_cpu import run_python

pytest.importorskip("triton")
pytestmark = pytest.mark.lengthy

BUILD = """
    import hashlib
    from tests.kernels import offline
    from triton.runtime.build import compile_module_from_src

    (kernel,) = offline.compile_for(90, offline.RARE["resize volume"])
    print(kernel.name, hashlib.sha256(kernel.asm["cubin"]).hexdigest())
    # Launchers are built and cached like this one.
    source = '''#include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
    PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }'''
    print(compile_module_from_src(source, "launcher").__name__)
"""


def compile_in(cache, script):
    return run_python(script, TRITON_CACHE_DIR=str(cache), TRITON_INTERPRET="0")


def test_files_that_were_cut_short_are_built_again(tmp_path):
    expected = compile_in(tmp_path, BUILD)
    [library] = tmp_path.rglob("*" + sysconfig.get_config_var("EXT_SUFFIX"))
    [cubin] = tmp_path.rglob("*.cubin")
    for damaged in ([library, cubin], [cubin.with_suffix(".json")], list(tmp_path.rglob("__grp*"))):
        sizes = [file.stat().st_size for file in damaged]
        for file, size in zip(damaged, sizes, strict=True):
            os.truncate(file, size // 2)
        assert compile_in(tmp_path, BUILD) == expected
        assert [file.stat().st_size for file in damaged] == sizes


def test_an_observer_hears_of_each_compiled_form_once_and_whole_files_are_reused(tmp_path):
    script = """
        import triton
        from gridwarp_kernels import batch
        from tests.kernels.offline import F16, U8, call, compile_for, field, gk, image
        from tests.kernels.test_progress import Counter

        Counter.before_compiling = lambda self: print("told", end=" ")
        triton.knobs.compilation.listener = lambda cache_hit, **_: print(cache_hit, end=" ")
        with batch.observed_by(Counter(is_in_a_hurry=True)):
            for dtype, padding in ((U8, "zeros"), (U8, "wrap"), (F16, "zeros")):
                compile_for(90, call(gk.warp, image(dtype, 1), field(), padding=padding))
    """
    assert compile_in(tmp_path, script) == "told False told False "
    assert compile_in(tmp_path, script) == "told True told True "
