"""Reads named tensors from safetensors and PyTorch files, without PyTorch or running code."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a state dict, which may lie under the key "state_dict"."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.numpy import load_file

            return load_file(path)
        with path.open("rb") as file:
            read = _read_zipped if zipfile.is_zipfile(path) else _read_legacy
            content, storage = read(file)
            content = content.get("state_dict", content)
            return {k: v.resolve(storage) for k, v in content.items() if isinstance(v, _Tensor)}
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


@dataclass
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


class _Ignored:
    """Stands in for any class or function off the allow-list, such as a trainer's callbacks."""

    def __init__(self, *args: Any, **kwargs: Any): ...

    def __setstate__(self, state: Any) -> None: ...

    def __setitem__(self, key: Any, value: Any) -> None: ...


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]):
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2"): lambda storage, *view: _Tensor(
                *storage, *view[:3]
            ),
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }
        if module == "torch" and name in _STORAGES:
            return np.dtype(_STORAGES[name])
        return allowed.get((module, name), _Ignored)

    def persistent_load(self, identifier: Any) -> tuple[str, np.dtype]:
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
