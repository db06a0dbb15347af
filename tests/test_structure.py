"""What import-linter cannot say of the structure that docs/architecture.md describes."""

import ast
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import gridwarp_kernels
from gridwarp import Client
from gridwarp.contract import flow_files
from gridwarp.contract.formats import FILE_TYPES, AnyFormat, Format
from gridwarp.contract.ops import FLOW_OPS, OPS, FlowOpName, OpName
from gridwarp.contract.options import Options
from gridwarp.contract.spelling import choices_of
from gridwarp_service.formats import probe_field, probe_image
from gridwarp_service.formats._registry import FORMATS

ROOT = Path(__file__).parents[1]
USED_UP = {
    "resize": "width height depth scale shrink_on_load return_matrix spacing",
    "transform": "points to_points estimate return_matrix",
    "reproject": "model side camera_resize fov width height yaw pitch roll rotation",
}


def imports():
    """Each source module's name, with the whole name of each thing that it imports."""
    for folder in ("api", "kernels", "service"):
        for path in (ROOT / folder).rglob("*.py"):
            module = ".".join(path.relative_to(ROOT / folder).with_suffix("").parts)
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    yield from ((module, origin + alias.name) for alias in node.names)


def test_no_package_imports_the_private_modules_of_another():
    trespasses = [
        f"{module} imports {name}"
        for module, name in imports()
        if name.startswith("gridwarp") and "._" in name
        if not module.startswith(name.rpartition("._")[0] + ".")
    ]
    assert trespasses == []


def test_the_contract_and_the_service_write_the_same_formats():
    written = {name for name, format in FORMATS.items() if format.writer}
    assert written == set(choices_of(Format))
    assert written | {*flow_files.FORMATS} == FILE_TYPES.keys() == set(choices_of(AnyFormat))


def test_every_op_is_a_method_of_the_clients():
    assert set(choices_of(OpName)) == OPS.keys() <= set(dir(Client))
    assert set(choices_of(FlowOpName)) == FLOW_OPS.keys() <= set(dir(Client))


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_option_that_is_not_about_files_reaches_the_kernel(op):
    given = {"transform": {"matrix": [1, 0, 0, 0, 1, 0]}, "resize": {"width": 3}}.get(op.name, {})
    inputs = [probe_image(np.zeros((5, 6)))]
    if op.field or "camera" in op.parts:
        inputs.append(probe_field(np.zeros((5, 6, 2)), "field", image_size=(5, 6)))
    module = importlib.import_module(f"gridwarp_service.ops.{op.name}")
    plan = module.plan(getattr(module, "ViewOptions", op.options).parse(given), *inputs)

    expected = op.options.model_fields.keys() - Options.model_fields.keys()
    expected -= set(USED_UP.get(op.name, "").split())
    expected |= {"vector_order", "field_nodata"} if op.field else set()
    expected |= {"size"} if op.name == "resize" else set()
    assert plan.keywords.keys() == expected
    assert expected <= inspect.signature(getattr(gridwarp_kernels, plan.kernel)).parameters.keys()
