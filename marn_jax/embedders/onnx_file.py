"""Reads an ONNX file, and the external data that it names, into our own nodes."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from marn_jax.embedders.onnx_node import Node, Subgraph
from marn_jax.embedders.onnx_operators import OPERATORS
from marn_jax.errors import InputError

Fetch = Callable[[str], Path]  # From a place relative to the model, to the local file.
_STANDARD = ("", "ai.onnx")


def read_model(path: Path, fetch: Fetch | None = None) -> tuple[onnx.ModelProto, list[Path]]:
    """The model with all its data in memory, and the other files that held some."""
    unreadable = InputError(f"{path} is not a readable ONNX model; download it again")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
    except (DecodeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise unreadable from error
    if not model.graph.output or not any(each.domain in _STANDARD for each in model.opset_import):
        raise unreadable
    files: dict[str, Path] = {}
    for tensor in _tensors(model.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            place = entries.get("location", "")
            if place not in files:
                files[place] = _locate_data(path, place, fetch)
            tensor.raw_data = _read_data(path, files[place], entries, tensor)
            tensor.data_location = onnx.TensorProto.DEFAULT
    return model, [files[place] for place in sorted(files)]


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                yield from _tensors(attribute.g)


def _locate_data(model: Path, place: str, fetch: Fetch | None) -> Path:
    """ONNX's own loader is not used, as it refuses the links that the hub's cache is made of."""
    relative = PurePosixPath(os.path.normpath(place.replace("\\", "/")))
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{model} names external data outside its own folder: {place!r}")
    file = fetch(str(relative)) if fetch else model.parent / relative
    if not file.is_file():
        raise InputError(f"{model} keeps weights in {file}, which is missing; copy that file too")
    return file


def _read_data(model: Path, file: Path, entries: dict[str, str], tensor: onnx.TensorProto) -> bytes:
    try:
        offset, size = int(entries.get("offset", 0)), file.stat().st_size
        length = int(entries.get("length", 0)) or size - offset
        if not 0 <= offset <= offset + length <= size:
            raise ValueError("it is cut short")
        with file.open("rb") as data:
            data.seek(offset)
            return data.read(length)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read {tensor.name!r} of {model} from {file} ({error}); get the file again"
        ) from error


def parse(model: onnx.ModelProto, precision: str) -> Subgraph:
    """The nodes that the outputs need. Any operator that we lack is refused, by name."""
    opset = next(each.version for each in model.opset_import if each.domain in _STANDARD)
    unknown: set[str] = set()

    def parse_graph(graph: onnx.GraphProto) -> Subgraph:
        outputs = [value.name for value in graph.output]
        nodes, needed = [], set(outputs)
        for proto in reversed(graph.node):
            if not needed.isdisjoint(filter(None, proto.output)):
                nodes.append(parse_node(proto, needed))
                needed.update(nodes[-1].inputs)
        constants = {t.name: _array(t) for t in graph.initializer if t.name in needed}
        return Subgraph(nodes[::-1], constants, outputs)

    def parse_node(proto: onnx.NodeProto, needed: set[str]) -> Node:
        name = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
        outputs = [output if output in needed else "" for output in proto.output]
        node = Node(name, list(proto.input), outputs, {}, opset, precision)
        if name not in OPERATORS:
            unknown.add(name)
            return node
        for attribute in proto.attribute:
            if attribute.HasField("g"):
                node.attributes[attribute.name] = branch = parse_graph(attribute.g)
                node.inputs += branch.free_names()
            else:
                node.attributes[attribute.name] = _attribute(attribute)
        return node

    parsed = parse_graph(model.graph)
    if unknown:
        raise InputError(f"these ONNX operators are not supported: {', '.join(sorted(unknown))}")
    return parsed


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the tensor {tensor.name!r} is damaged; get the model again") from error


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.name == "to" and value in onnx.helper.get_all_tensor_dtypes():
        return onnx.helper.tensor_dtype_to_np_dtype(value)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
