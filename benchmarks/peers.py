"""The peers, set up as their users run them and at their best."""

import sys
import types
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from marn_jax.devices import usable_cores

Embed = Callable[[np.ndarray], np.ndarray]


def loadable_model(path: Path) -> onnx.ModelProto:
    """SFace lists its weights as inputs, which no runtime accepts as shipped."""
    model = onnx.load(path)
    del model.graph.input[1:]
    return model


def with_float_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """OpenVINO misreads weights that are quantised in blocks, so it gets them unpacked."""
    graph = model.graph
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        [values] = ReferenceEvaluator(node).run(None, {name: known[name] for name in node.input})
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    return model


def onnx_runtime(path: Path, tuned: bool) -> Embed:
    """By default it unpacks int8 weights on every call; `tuned` has it do that once."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if tuned:
        options.intra_op_num_threads = usable_cores()
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(loadable_model(path).SerializeToString(), options)
    name = session.get_inputs()[0].name
    return lambda crops: np.concatenate(
        [session.run(None, {name: x[None]})[0] for x in _planes(crops)]
    )


def open_vino(path: Path, precision: str) -> Embed:
    """In throughput mode, with a request in flight for each core."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # No usage reports.
    import openvino

    core = openvino.Core()
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision}
    graph = with_float_weights(loadable_model(path)).SerializeToString()
    model = core.compile_model(core.read_model(graph), "CPU", hints)
    queue = openvino.AsyncInferQueue(model)

    def embed(crops: np.ndarray) -> np.ndarray:
        rows: dict[int, np.ndarray] = {}
        queue.set_callback(
            lambda request, i: rows.update({i: request.get_output_tensor().data.copy()})
        )
        for index, planes in enumerate(_planes(crops)):
            queue.start_async(planes[None], index)
        queue.wait_all()
        return np.concatenate([rows[index] for index in range(len(crops))])

    return embed


class OpenCvTemplates:
    """`FaceDetectorYN` on every frame, and the largest face through our embedder and aggregator."""

    def __init__(self) -> None:
        from marn_jax import load_aggregator, load_embedder
        from marn_jax.embedders.published import YUNET

        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        self._detector = cv2.FaceDetectorYN.create(str(YUNET.locate()), "", (320, 320), 0.6)
        self._embedder, self._aggregator = load_embedder("sface"), load_aggregator("sface")

    def __call__(self, path: str | Path) -> np.ndarray:
        blocks = self._embedder.in_blocks(self._crops(path))
        features = np.concatenate(list(map(self._embedder.embed, blocks)))
        return self._aggregator.aggregate([features])[0]

    def _crops(self, path: str | Path) -> Iterator[np.ndarray]:
        from marn_jax.faces.align import align

        capture = cv2.VideoCapture(str(path))
        while (frame := capture.read()[1]) is not None:
            self._detector.setInputSize(frame.shape[1::-1])
            if (faces := self._detector.detect(frame)[1]) is not None:
                landmarks = faces[faces[:, 3].argmax(), 4:14].reshape(5, 2)
                yield align(frame, landmarks, (112, 112))[..., ::-1]


def facenet_mtcnn() -> Any:
    """facenet-pytorch's MTCNN. Where torchvision is missing, OpenCV's compiled NMS stands in."""
    import torch

    try:
        import torchvision  # noqa: F401
    except ImportError, RuntimeError:

        def batched_nms(boxes: Any, scores: Any, groups: Any, overlap: float) -> Any:
            sized = torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1).double().numpy()
            kept = cv2.dnn.NMSBoxesBatched(sized, scores.numpy(), groups.int().numpy(), 0, overlap)
            return torch.as_tensor(np.array(kept), dtype=torch.long)

        for name in ("", ".transforms", ".ops", ".ops.boxes"):
            module = sys.modules[f"torchvision{name}"] = types.ModuleType(f"torchvision{name}")
            vars(module).update(functional=None, batched_nms=batched_nms)
    from facenet_pytorch import MTCNN

    # The weights inside that package are too old for PyTorch's restricted loader.
    with patch.object(torch, "load", partial(torch.load, weights_only=False)):
        return MTCNN(keep_all=True, select_largest=False)


def _planes(crops: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(crops.transpose(0, 3, 1, 2), np.float32)
