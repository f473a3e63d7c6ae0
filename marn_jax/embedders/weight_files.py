"""Reads named tensors from safetensors and PyTorch files, without PyTorch or running code."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from marn_jax.errors import InputError

_STORAGES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a state dict, which may lie under the key "state_dict"."""
    named = ((key.removeprefix("state_dict/"), t) for key, t in read_checkpoint(path).items())
    return {name: tensor for name, tensor in named if "/" not in name}


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """Every tensor, named by the keys that lead to it, as in "state_dict/conv1.weight"."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.numpy import load_file

            return load_file(path)
        with path.open("rb") as file:
            read = _read_zipped if zipfile.is_zipfile(path) else _read_legacy
            content, storage = read(file)
            storage = cache(storage)  # Many tensors may be views of one storage.
            tensors = {name: t.resolve(storage) for name, t in _tensors_in(content, "", set())}
            if not tensors:
                raise ValueError("it holds no tensors")
            return tensors
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"cannot read weights from {path} ({error}); get the file again"
        ) from error


def require_tensors(
    path: Path, found: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Refuses a missing, unexpected or misshapen tensor, by name."""
    for problem, names in (
        ("lacks", shapes.keys() - found.keys()),
        ("has an unexpected", found.keys() - shapes.keys()),
    ):
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InputError(
                f"{path} {problem} tensor {min(names)}{more}; check that it is the right model"
            )
    for name, shape in shapes.items():
        if found[name].shape != shape:
            raise InputError(
                f"{path}: {name} has shape {found[name].shape}, and the model needs {shape}"
            )


@dataclass(eq=False)  # An optimiser's state is keyed by tensors.
class _Tensor:
    key: str
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def resolve(self, storage: Callable[[str], bytes]) -> np.ndarray:
        size = self.dtype.itemsize
        # This constructor checks that the view stays inside the buffer.
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, storage(self.key), self.offset * size, strides)


class _Inert:
    """Stands in for any class or function off the allow-list, and only keeps what it is given."""

    entries: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> _Inert:
        inert = super().__new__(cls)  # Pickle often skips `__init__`.
        inert.entries = {}
        return inert

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.entries.update(state)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, items: Iterable[Any]) -> None:
        self.entries.update(enumerate(items, len(self.entries)))


def _tensors_in(content: Any, name: str, visited: set[int]) -> Iterator[tuple[str, _Tensor]]:
    """A pickled `nn.Module` gives the dotted names of its state dict."""
    if isinstance(content, _Tensor):
        yield name, content
        return
    content, separator = content.entries if isinstance(content, _Inert) else content, "/"
    if not isinstance(content, dict | list | tuple) or id(content) in visited:
        return
    visited.add(id(content))
    items: Iterable[Any] = content.items() if isinstance(content, dict) else enumerate(content)
    if isinstance(content, dict) and "_modules" in content:
        parts = ("_parameters", "_buffers", "_modules")
        items, separator = [item for part in parts for item in content[part].items()], "."
    for key, value in items:
        yield from _tensors_in(value, f"{name}{separator}{key}" if name else str(key), visited)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]):
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        def view(storage: tuple[str, np.dtype], *layout: Any) -> _Tensor:
            return _Tensor(*storage, *layout[:3])

        allowed = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor"): view,
            ("torch._utils", "_rebuild_tensor_v2"): view,
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }
        if module == "torch" and name in _STORAGES:
            return np.dtype(_STORAGES[name])
        return allowed.get((module, name), _Inert)

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] == "module":  # The legacy format records each module's class and source.
            return _Inert
        _, dtype, key, *_ = identifier
        self.dtypes[key] = dtype
        return key, dtype


def _read_zipped(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(file)
    folder = archive.namelist()[0].partition("/")[0]
    content = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl"))).load()
    return content, lambda key: archive.read(f"{folder}/data/{key}")


def _read_legacy(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    """Three header pickles, the content, the storages' keys, then each storage after its length."""
    for _ in range(3):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    content = unpickler.load()
    storages = {
        key: file.read(int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize)
        for key in _Unpickler(file).load()
    }
    return content, storages.__getitem__
