"""Checks of the structure in docs/architecture.md that import-linter cannot express."""

import ast
import inspect
from pathlib import Path
from types import SimpleNamespace
from typing import get_type_hints

import numpy as np
import pytest

import gridwarp_kernels
from gridwarp import Client
from gridwarp.contract import flow_files
from gridwarp.contract.calls import Call
from gridwarp.contract.formats import FILE_TYPES, AnyFormat, Format
from gridwarp.contract.ops import FLOW_OPS, OPS, FlowOpName, OpName
from gridwarp.contract.options import Options
from gridwarp.contract.spelling import choices_of
from gridwarp_service.formats._registry import FORMATS
from gridwarp_service.ops.validation import DEFINITIONS, validate
from gridwarp_service.settings import Settings

ROOT = Path(__file__).parents[1]
USED_UP = {
    "resize": "width height depth scale shrink_on_load return_matrix spacing",
    "transform": "points to_points estimate rotate flip expand feather return_matrix",
    "reproject": (
        "model side camera_name camera_resize fov width height yaw pitch roll rotation feather"
    ),
}


def imports():
    """Yield each source module's name, with the full name of each thing that it imports."""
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


def test_every_op_has_a_definition_that_takes_its_options():
    specs = {**OPS, **FLOW_OPS}
    assert DEFINITIONS.keys() == specs.keys()
    for name, spec in specs.items():
        assert issubclass(spec.options, get_type_hints(DEFINITIONS[name].plan)["options"])


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_option_that_is_not_about_files_reaches_the_kernel(op):
    given = {"transform": {"matrix": [1, 0, 0, 0, 1, 0]}, "resize": {"width": 3}}.get(op.name, {})
    parts = dict.fromkeys(op.required_parts, (np.zeros((5, 6, 2)),))
    pinhole = b'{"matrix": [[9, 0, 2.5], [0, 9, 2], [0, 0, 1]]}'
    parts |= {"image": [np.zeros((5, 6))]} | ({"camera": [pinhole]} if "camera" in parts else {})
    no_fields = SimpleNamespace(find=lambda id: None)
    [item] = validate(Call.parse(op, parts, given), Settings(), no_fields)
    plan = item.plan

    expected = op.options.model_fields.keys() - Options.model_fields.keys()
    expected -= set(USED_UP.get(op.name, "").split())
    expected |= {"vector_order", "field_nodata"} if op.field else set()
    expected |= {"size"} if op.name == "resize" else set()
    assert plan.keywords.keys() == expected
    assert expected <= inspect.signature(getattr(gridwarp_kernels, plan.kernel)).parameters.keys()
