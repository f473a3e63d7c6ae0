"""The importer against ONNX Runtime."""

import jax
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_empty_tensor_value_info, make_graph, make_node

from benchmarks.peers import onnx_runtime
from marn_jax import InputError, load_embedder
from marn_jax.embedders.onnx_graph import import_graph
from marn_jax.embedders.published import SFACE
from marn_jax.faces.stills import read_still
from tests.support import onnx_model, unit

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def step(operator, *inputs, to="y", **attributes):
    return make_node(operator, list(inputs), [to], **attributes)


def branch(node):
    return make_graph([node], "branch", [], [make_empty_tensor_value_info(node.output[0])])


NORM = {"g": floats(6), "b": floats(6), "m": floats(6), "v": floats(6) ** 2 + 0.5}
CASES = {
    "strided, uneven padding": (
        [step("Conv", "x", "w", "b", strides=[2, 1], pads=[0, 1, 2, 1])],
        {"w": floats(6, 3, 3, 2), "b": floats(6)},
    ),
    "same padding": (
        [step("Conv", "x", "w", strides=[2, 2], auto_pad="SAME_LOWER")],
        {"w": floats(4, 3, 3, 3)},
    ),
    "dilated depthwise": (
        [step("Conv", "x", "w", group=3, dilations=[2, 1], strides=[2, 2], pads=[2, 1, 2, 1])],
        {"w": floats(3, 1, 3, 3)},
    ),
    "depth multiplier": ([step("Conv", "x", "w", group=3)], {"w": floats(6, 1, 3, 3)}),
    "strided pointwise": ([step("Conv", "x", "w", strides=[2, 2])], {"w": floats(5, 3, 1, 1)}),
    "winograd": (
        [step("Conv", "x", "a", to="t"), step("Conv", "t", "w", pads=[1] * 4)],
        {"a": floats(64, 3, 1, 1), "w": floats(64, 64, 3, 3) / 50},
    ),
    "folded norm": (
        [step("Conv", "x", "w", "b", to="t"), step("BatchNormalization", "t", *NORM)],
        {"w": floats(6, 3, 3, 3)} | NORM,
    ),
    "norm beside a shortcut": (
        [
            step("Conv", "x", "w", to="t"),
            step("BatchNormalization", "t", *NORM, to="n"),
            step("Add", "n", "t"),
        ],
        {"w": floats(6, 3, 3, 3)} | NORM,
    ),
    "max pool, rounded up": (
        [step("MaxPool", "x", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)],
        {},
    ),
    "average pool": (
        [step("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)],
        {},
    ),
    "average with padding": (
        [step("AveragePool", "x", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)],
        {},
    ),
    "squeeze and excite": (
        [
            step("GlobalAveragePool", "x", to="p"),
            step("HardSigmoid", "p", to="s"),
            step("Mul", "x", "s", to="t"),
            step("PRelu", "t", "a"),
        ],
        {"a": floats(3, 1, 1)},
    ),
    "activations": (
        [
            step("HardSwish", "x", to="a"),
            step("LeakyRelu", "a", to="b", alpha=0.3),
            step("Tanh", "b", to="c"),
            step("Clip", "c", "", "top"),
        ],
        {"top": np.float32(0.5)},
    ),
    "enlarge and join": (
        [step("Concat", "x", "x", to="t", axis=1), step("Resize", "t", "", "s")],
        {"s": np.array([1, 1, 2, 3], np.float32)},
    ),
    "pad, slice and turn": (
        [
            step("Pad", "x", "p", to="a"),
            step("Slice", "a", "from", "to", "axis", to="b"),
            step("Transpose", "b", perm=[0, 2, 3, 1]),
        ],
        {
            "p": np.array([0, 0, 1, 0, 0, 1, 0, 2]),
            "from": np.array([1]),
            "to": np.array([-1]),
            "axis": np.array([2]),
        },
    ),
    "channel attention in one dimension": (
        [
            step("ReduceMax", "x", "plane", to="a", keepdims=0),
            step("Unsqueeze", "a", "one", to="b"),
            step("Conv", "b", "w", to="c", pads=[1, 1]),
            step("Reshape", "c", "column", to="d"),
            step("Mul", "d", "x"),
        ],
        {"plane": [2, 3], "one": [1], "w": floats(1, 1, 3), "column": [1, 3, 1, 1]},
    ),
    "a branch on a size": (
        [
            step("Size", "x", to="n"),
            step("Equal", "n", "one", to="c"),
            step(
                "If",
                "c",
                then_branch=branch(step("Neg", "x", to="t")),
                else_branch=branch(step("Conv", "x", "w", to="e")),
            ),
        ],
        {"one": np.array(1), "w": floats(3, 3, 1, 1)},
    ),
    "computed kernel": ([step("Conv", "x", "x", pads=[1] * 4)], {}),
    "computed shape": (
        [
            step("Shape", "x", to="s"),
            step("Gather", "s", "zero", to="n"),
            step("Unsqueeze", "n", "first", to="u"),
            step("Concat", "u", "rest", to="c", axis=0),
            step("Reshape", "x", "c", to="f"),
            step("Gemm", "f", "w", "b", to="e", transB=1, alpha=0.5),
            step("ReduceL2", "e", "rest", to="l"),
            step("Div", "e", "l"),
        ],
        {
            "zero": np.array(0),
            "first": np.array([0]),
            "rest": np.array([-1]),
            "w": floats(6, 270),
            "b": floats(6),
        },
    ),
}


# ONNX's own test cases cover only each operator's newest form.
OLD_CASES = {
    "opset 7": (
        [
            step("Slice", "x", to="a", starts=[1, -20], ends=[-1, 2**63 - 1], axes=[2, 3]),
            step("Upsample", "a", to="b", scales=[1.0, 1.0, 1.5, 2.0], mode="linear"),
            step("Pad", "b", to="c", pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5),
            step("Softmax", "c", to="d", axis=2),
            step("ReduceSum", "d", to="total"),
            make_node("Split", ["d"], ["e", "unused"], axis=1, split=[2, 1]),
            step("Mul", "e", "total"),
        ],
        {},
    ),
    "opset 10": (
        [
            step("Resize", "x", "s", to="a"),
            step("Resize", "a", "s", to="b", mode="linear"),
            step("Softmax", "b"),
        ],
        {"s": np.array([1, 1, 0.7, 2.5], np.float32)},
    ),
}


@pytest.mark.parametrize("case", [*CASES, *OLD_CASES])
def test_operators_match_onnx_runtime(case, tmp_path):
    opset = int(case.split()[1]) if case in OLD_CASES else 18
    path, images = (
        onnx_model(tmp_path / "m.onnx", *(CASES | OLD_CASES)[case], (1, 3, 10, 9), opset),
        floats(3, 10, 9, 3),
    )
    session, graph = onnxruntime.InferenceSession(path), import_graph(path, "float32")
    expected = [session.run(None, {"x": image.transpose(2, 0, 1)[None]})[0][0] for image in images]
    np.testing.assert_allclose(
        jax.jit(graph)(graph.weights, images)["y"], expected, atol=1e-4, rtol=1e-4
    )


def test_bad_models_are_named(tmp_path):
    odd = onnx_model(
        tmp_path / "odd.onnx",
        [step("Det", "x", to="t"), step("Gelu", "t", domain="com.microsoft")],
        {},
    )
    plain = onnx_model(tmp_path / "plain.onnx", [step("Flatten", "x")], {})
    (tmp_path / "cut.onnx").write_bytes(plain.read_bytes()[:30])
    for path, preset, message in (
        (odd, "insightface", "odd.onnx: .* not supported: Det, com.microsoft.Gelu"),
        (tmp_path / "cut.onnx", "insightface", "cut.onnx is not a readable"),
        (plain, None, "needs a preset"),
        (plain, "sphereface", "takes crops of"),
    ):
        with pytest.raises(InputError, match=message):
            load_embedder(path, preset)


@pytest.mark.parametrize(
    ("nodes", "shape", "message"),
    [
        (
            [step("Resize", "x", "", "s", mode="linear", antialias=1)],
            (1, 3, "h", "w"),
            "Resize is not supported with antialias",
        ),
        ([step("MatMul", "x", "s")], (1, 3, "h", "w"), "MatMul cannot compute 'y'"),
        (
            [make_node("Cast", ["x"], ["i"], to=TensorProto.INT64), step("Mod", "i", "big")],
            (1, 3, 112, 112),
            "Mod is not supported with integers beyond 32 bits",
        ),
        ([step("Add", "x", "absent")], (1, 3, 112, 112), "Add reads 'absent'"),
        ([step("Shape", "x")], (1, 3, 112, 112), "does not depend on the image"),
        ([step("Relu", "x")], (1, 112, 112, 1), "must take one input"),
        ([step("Flatten", "x", axis=0)], (2, 3, 112, 112), "a row for each of its 2 images"),
    ],
)
def test_what_cannot_run_is_refused_at_loading(nodes, shape, message, tmp_path):
    constants = {"s": np.float32([1, 1, 0.5, 0.5]), "big": np.int64(2**40)}
    path = onnx_model(tmp_path / "m.onnx", nodes, constants, shape)
    with pytest.raises(InputError, match=rf"m\.onnx: .*{message}"):
        load_embedder(path, "insightface")


@pytest.mark.parametrize(("batch", "rows"), [(2, [2, -1]), (1, [-1])])
def test_a_fixed_or_squeezed_batch_gives_a_row_for_each_image(batch, rows, tmp_path):
    nodes, images = [step("Reshape", "x", "rows")], floats(3, 4, 4, 3)
    path = onnx_model(tmp_path / "m.onnx", nodes, {"rows": rows}, (batch, 3, 4, 4))
    found, _ = jax.jit(import_graph(path, "float32").forward)({}, images)
    np.testing.assert_array_equal(found, images.transpose(0, 3, 1, 2).reshape(3, -1))


def test_a_channels_last_graph_equals_its_twin(reported):
    crops = RNG.integers(0, 256, (2, 112, 112, 3), np.uint8)
    own, plain = (
        load_embedder(reported / name, "insightface", "float32").embed(crops)
        for name in ("channels_last.onnx", "channels_last.plain.onnx")
    )
    np.testing.assert_array_equal(own, plain)


@pytest.mark.parametrize("shape", [("n", 112, 112, 3), (-1, "h", "w", 3), ("n", "h", "w", "c")])
@pytest.mark.parametrize(("means", "scale"), [([104, 117, 123], 1), ([0.4, 0.5, 0.6], 127.5)])
def test_channels_last_is_told_with_open_sizes_and_own_scaling(shape, means, scale, tmp_path):
    nodes = [
        step("Gather", "x", "bgr", to="a", axis=3),
        step("Sub", "a", "means", to="b"),
        step("Transpose", "b", to="c", perm=[0, 3, 1, 2]),
        step("Conv", "c", "w"),
    ]
    weights = {"bgr": [2, 1, 0], "means": np.float32(means), "w": floats(2, 3, 1, 1)}
    embedder = load_embedder(onnx_model(tmp_path / "m.onnx", nodes, weights, shape), "insightface")
    assert embedder.identity["preprocessing"]["scale"] == scale


def test_presets_flipping_and_any_number_of_crops(tmp_path):
    path = onnx_model(tmp_path / "m.onnx", [step("Flatten", "x")], {})
    crops = RNG.integers(0, 256, (19, 112, 112, 3), np.uint8)
    pixels = (crops[..., ::-1].transpose(0, 3, 1, 2) - 127.5) / 127.5
    embedder = load_embedder(path, "adaface", flip=True)
    for count in (0, 1, 19):
        expected = (pixels + pixels[..., ::-1]).reshape(19, -1)[:count] / 2
        np.testing.assert_allclose(embedder.embed(crops[:count]), expected, atol=1e-6)
    with pytest.raises(InputError, match=r"uint8 RGB of shape \[n, 112, 112, 3\]"):
        embedder.embed(crops / 255)


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.9999), ("bfloat16", 0.999)])
def test_sface_matches_onnx_runtime(photographs, precision, least):
    crops = np.stack([read_still(files[0])[69:181, 69:181] for files in photographs[:8]])
    ours, theirs = (
        load_embedder("sface", precision=precision).embed(crops),
        onnx_runtime(SFACE.locate(), True)(crops),
    )
    assert np.vecdot(unit(ours), unit(theirs)).min() >= least
    np.testing.assert_allclose(*np.linalg.norm([ours, theirs], axis=2), rtol=0.01)


def test_a_graph_that_scales_its_own_pixels_gets_them_unscaled(reported):
    crops = np.random.default_rng(0).integers(0, 256, (2, 112, 112, 3), np.uint8)
    own, plain = (
        load_embedder(reported / name, "insightface", "float32").embed(crops)
        for name in ("scales_itself.onnx", "scales_itself.plain.onnx")
    )
    assert np.vecdot(unit(own), unit(plain)).min() > 0.9999


@pytest.mark.parametrize(
    ("steps", "scales"),
    [
        ([("Div", [255])], True),
        ([("Sub", [123, 117, 104])], True),
        ([("Mul", [1 / 127.5] * 3), ("Add", [-1])], True),
        ([("Mul", [2]), ("Sub", [1])], False),
        ([("Add", [1]), ("Mul", [127.5])], False),
    ],
)
def test_scaling_is_told_from_the_first_nodes(tmp_path, steps, scales):
    names = ["x", *(f"after{i}" for i in range(len(steps)))]
    nodes = [make_node(op, [names[i], f"by{i}"], [names[i + 1]]) for i, (op, _) in enumerate(steps)]
    nodes.append(make_node("Flatten", [names[-1]], ["y"]))
    weights = {f"by{i}": np.float32(by).reshape(1, -1, 1, 1) for i, (_, by) in enumerate(steps)}
    embedder = load_embedder(onnx_model(tmp_path / "m.onnx", nodes, weights), "insightface")
    assert embedder.identity["preprocessing"]["scale"] == (1 if scales else 127.5)
