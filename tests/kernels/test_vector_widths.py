"""The CPU backend at the vector widths that this machine would not choose.

The width follows from the CPU features that Numba is told of, and is fixed on import. So the
backend's tests run again in a process that is told of other features.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

from gridwarp_kernels._backends.cpu.simd.jit import LANES

HOST = get_host_cpu_features()
# In LLVM's list a later entry overrides an earlier one, and vectors too wide for the CPU are
# split. So neither list enables an instruction that the host lacks, and any host runs both.
FEATURES = {8: re.sub(r"\+(?=avx512|avx10)", "-", HOST), 16: f"+avx512bw,{HOST}"}
TOPICS = ["gather", "coarse_flow", "volumes", "gradients", "splat", "antialias", "resize", "cpu"]
TOPICS += ["flows", "holes"]
# The tests of processes and caches are slow, and the width means nothing to them.
CHOSEN = "cpu and not (second_process or forked or no_cache)"
RUN = """
import sys, pytest
from gridwarp_kernels._backends.cpu.simd.jit import LANES
assert LANES == int(sys.argv[1]), f"the features gave {LANES} lanes"
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.lengthy
@pytest.mark.parametrize("lanes", [lanes for lanes in FEATURES if lanes != LANES])
def test_the_cpu_backend_passes_its_tests_at_another_width(lanes):
    here = Path(__file__).parent
    command = [sys.executable, "-c", RUN, str(lanes), "-q", "-p", "no:cacheprovider"]
    command += ["-m", "not slow", "-k", CHOSEN, *(here / f"test_{topic}.py" for topic in TOPICS)]
    settings = {"NUMBA_CPU_FEATURES": FEATURES[lanes], "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        command, env=os.environ | settings, cwd=here.parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
