"""What importing the library loads, in whichever order a program imports it and torch."""

import pickle
import subprocess
import sys
import textwrap

import pytest
import torch

import gridwarp_kernels as gk


def run(code, *arguments):
    subprocess.run([sys.executable, "-c", textwrap.dedent(code), *arguments], check=True)


def test_geometry_rules_and_option_types_import_without_torch():
    run("""
        import importlib.util, sys
        import gridwarp_kernels as gk
        from gridwarp_kernels import Backend, Mode, geometry, rules

        assert set(gk.__all__) <= set(dir(gk))
        assert not hasattr(gk, "twirl")
        assert importlib.util.find_spec("torch").origin
        assert not {"torch", "numba", "triton"} & sys.modules.keys()
    """)


class Shrink(torch.nn.Module):
    def forward(self, image, flow):
        return gk.resize(gk.warp(image, flow, antialias=True, backend="reference"), (2, 3))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    inputs = torch.rand(1, 2, 6, 7), torch.randn(1, 6, 7, 2)
    torch.export.save(torch.export.export(Shrink(), inputs), folder / "model.pt2")
    torch.save((inputs, Shrink()(*inputs)), folder / "call.pt")
    return folder


@pytest.mark.parametrize(
    "imports",
    [
        "import gridwarp_kernels, torch",
        pytest.param("import torch, gridwarp_kernels", marks=pytest.mark.lengthy),
        pytest.param("import gridwarp_kernels, torch._dynamo", marks=pytest.mark.lengthy),
        pytest.param("import gridwarp_kernels.functional, torch", marks=pytest.mark.lengthy),
    ],
)
@pytest.mark.lengthy
def test_a_bare_import_is_enough_to_load_a_saved_model(saved, imports):
    code = f"""
        {imports}
        import sys

        inputs, expected = torch.load(sys.argv[1] + "/call.pt")
        model = torch.export.load(sys.argv[1] + "/model.pt2").module()
        assert torch.equal(model(*inputs), expected)
    """
    run(code, saved)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "first",
    [
        "from gridwarp_kernels import *; assert warp and functional.interpolate",
        "import gridwarp_kernels.batch",
        f"import pickle; assert pickle.loads({pickle.dumps(gk.warp)}).__name__ == 'warp'",
    ],
    ids=["star", "submodule", "pickle"],
)
def test_the_functions_compile_when_the_library_imported_torch(first):
    run(f"""
        {first}
        import gridwarp_kernels as gk
        import torch

        def model(image):
            return gk.functional.interpolate(gk.resize(image, (4, 4)), scale_factor=2.0)

        image = torch.rand(1, 1, 6, 7)
        compiled = torch.compile(model, fullgraph=True, backend="eager")(image)
        assert torch.equal(compiled, model(image))
        assert all(hasattr(gk, name) for name in gk.__all__)
    """)
