"""Every dataset by name."""

from marn_jax.datasets.base import FaceDataset
from marn_jax.datasets.folder import Folder
from marn_jax.datasets.lfw import Lfw
from marn_jax.datasets.lfw_clips import LfwClips, LfwClipsUnseen
from marn_jax.errors import require_choice

BUILDERS: dict[str, type[FaceDataset]] = {
    builder.name: builder for builder in (Folder, Lfw, LfwClips, LfwClipsUnseen)
}


def builder_for(name: str) -> type[FaceDataset]:
    require_choice("data.name", name, ["features", "quickstart", *BUILDERS])
    return BUILDERS[name]
