"""Published weights: where they come from, and the hash that they must have."""

import os
from dataclasses import dataclass
from pathlib import Path

from marn_jax.errors import InputError
from marn_jax.files import file_sha256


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
            path = self._download()
        if file_sha256(path) != self.sha256:
            raise InputError(
                f"{path} is not the published file (its SHA-256 should be {self.sha256}); "
                "delete it and download it again"
            )
        return path

    def _download(self) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, self.filename)
        if isinstance(cached, str):
            return Path(cached)
        try:
            return Path(hf_hub_download(self.repository, self.filename))
        except Exception as error:  # The hub's errors and its HTTP client's share no other base.
            raise InputError(
                f"could not download {self.filename} ({type(error).__name__}); get it from "
                f"https://huggingface.co/{self.repository} and set MARN_MODELS to its folder"
            ) from error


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
