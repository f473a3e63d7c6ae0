"""Every operator that we claim, against the test cases that ship with ONNX."""

import importlib
import pkgutil
import re
from collections import Counter

import jax
import jax.extend
import numpy as np
import onnx
import onnx.backend.test.case.node as node_cases
import pytest

from marn_jax import InputError
from marn_jax.embedders.onnx_elementwise import ELEMENTWISE
from marn_jax.embedders.onnx_file import parse
from marn_jax.embedders.onnx_folding import fold, split_constants
from marn_jax.embedders.onnx_layers import REDUCTIONS
from marn_jax.embedders.onnx_operators import OPERATORS, Value, run_node
from marn_jax.embedders.onnx_shapes import SHAPES

# These have one body for NumPy and JAX, so only some of their cases pay for compiling.
IN_NUMPY = {*ELEMENTWISE, *SHAPES, *REDUCTIONS, "Gemm", "If"}
NEVER_TRACED = {"Constant", "ConstantOfShape", "Range", "If"}
NARROW_TYPES = r"the type (float8|float4|u?int4|u?int2)\w*"
# All that a case may be refused for.
UNSUPPORTED = {
    "Attention": "a key-value cache|is_causal|softcap|more than one output|grouped queries"
    "|left_window_size",
    "AveragePool": "3 spatial dimensions",
    "BatchNormalization": "training_mode",
    "Cast": NARROW_TYPES,
    "CastLike": NARROW_TYPES,
    "CumSum": "exclusive or reverse",
    "Dropout": "training_mode",
    "GatherND": "batch_dims",
    "MaxPool": "3 spatial dimensions|indices as an output|integers",
    "Pad": "pads that crop more than there is",
    "Resize": "the coordinates tf_crop_and_resize|antialias|keep_aspect_ratio_policy"
    "|align_corners and a fractional size",
    "ScatterND": "a reduction",
}


def claimed_cases():
    """Importing a module makes its cases. `collect_testcases` takes seconds over the others."""
    wanted = {name.lower() for name in OPERATORS} | {"rangeop"}
    for module in pkgutil.iter_modules(node_cases.__path__):
        if module.name.replace("_", "") in wanted:
            importlib.import_module(f"{node_cases.__name__}.{module.name}")
    for case in node_cases._NodeTestCases:
        graph = case.model.graph
        # No operator that we claim makes the sequences and optionals that four cases pass on.
        of_tensors = all(each.type.HasField("tensor_type") for each in graph.output)
        if "_expanded" not in case.name and graph.node[0].op_type in OPERATORS and of_tensors:
            yield graph.node[0].op_type, case


def array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def imported(case, traced):
    """A function and its argument. The inputs are constants, but for the first if `traced`."""
    graph = parse(case.model, "float32")
    names = [each.name for each in case.model.graph.input]
    graph.constants |= dict(zip(names, map(array, case.data_sets[0][0]), strict=True))
    fed = {names[0]: graph.constants.pop(names[0])} if traced else {}
    graph = fold(graph)
    settings, weights = split_constants(graph.constants)

    def run(arguments):
        values = {name: Value(x) for name, x in (settings | arguments).items()}
        for node in graph.nodes:
            values |= run_node(node, values)
        return [values[name].as_onnx() for name in graph.outputs]

    return run, weights | fed


def assert_expected(case, found):
    for ours, theirs in zip(found, map(array, case.data_sets[0][1]), strict=True):
        assert ours.shape == theirs.shape, case.name
        assert (ours.dtype.kind in "iub") == (theirs.dtype.kind in "iub"), case.name
        # We keep float32 where the reference rounds each step to 16 bits.
        rtol = {"float16": 2e-3, "bfloat16": 2e-2}.get(theirs.dtype.name, case.rtol)
        ours, theirs = (np.asarray(x).astype(float) for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, rtol, 1e-5, err_msg=case.name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # ONNX overflows its own casts.
def test_each_case_is_right_or_refused_for_a_listed_feature():
    passed, traced = Counter(), []

    def check(operator, case, constant):
        try:
            run, arguments = imported(case, traced=not constant)
            if constant:
                assert_expected(case, run(arguments))
            else:
                traced.append((case, jax.jit(run).trace(arguments).jaxpr, arguments))
        except InputError as error:
            allowed = UNSUPPORTED.get(operator, "nothing")
            pattern = f"the ONNX operator {operator} is not supported with ({allowed})"
            assert re.fullmatch(pattern, str(error)), f"{case.name}: {error}"
            return False
        return True

    for operator, case in claimed_cases():
        works = check(operator, case, constant=operator in IN_NUMPY)
        if works and operator in IN_NUMPY - NEVER_TRACED and not passed[operator]:
            assert check(operator, case, constant=False)
        passed[operator] += works
    assert {operator for operator, count in passed.items() if count} == OPERATORS.keys()
    assert passed.total() >= 600

    def run_all(arguments):
        return [
            jax.extend.core.jaxpr_as_fun(program)(*jax.tree.leaves(each))
            for (_, program, _), each in zip(traced, arguments, strict=True)
        ]

    # One program, since compiling hundreds takes far longer.
    results = jax.jit(run_all, compiler_options={"xla_backend_optimization_level": 0})(
        [arguments for *_, arguments in traced]
    )
    for (case, *_), found in zip(traced, results, strict=True):
        assert_expected(case, found)
