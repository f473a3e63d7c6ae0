"""Published weights: where they come from, and the hash that they must have."""

import os
from dataclasses import dataclass
from pathlib import Path

from marn_jax.errors import InputError
from marn_jax.files import file_sha256
from marn_jax.hub import download


@dataclass(frozen=True)
class PublishedFile:
    repository: str  # On Hugging Face.
    filename: str
    sha256: str

    def locate(self) -> Path:
        """The checked file, from the folder `MARN_MODELS` if it is there, else from the hub."""
        folder = os.environ.get("MARN_MODELS")
        path = Path(folder or "").expanduser() / self.filename
        if not (folder and path.is_file()):
            path = download(
                f"hf://{self.repository}/{self.filename}",
                "get it by hand and set MARN_MODELS to its folder",
            )
        if file_sha256(path) != self.sha256:
            raise InputError(
                f"{path} is not the published file (its SHA-256 should be {self.sha256}); "
                "delete it and download it again"
            )
        return path


SFACE = PublishedFile(  # Apache-2.0
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
YUNET = PublishedFile(  # MIT
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar_int8bq.onnx",
    "49f000ec501fef24739071fc7e68267d32209045b6822c0c72dce1da25726f10",
)
