"""Every dataset by name."""

from marn_jax.datasets.base import FaceDataset
from marn_jax.datasets.folder import Folder
from marn_jax.datasets.ijb import Ijbb, Ijbc
from marn_jax.datasets.ijbs import Ijbs
from marn_jax.datasets.interviews import Interviews
from marn_jax.datasets.lfw import Lfw
from marn_jax.datasets.lfw_clips import LfwClips, LfwClipsUnseen, LfwPeople
from marn_jax.datasets.ms_celeb import MsCeleb
from marn_jax.datasets.pasc import Pasc
from marn_jax.datasets.recordio import Recordio
from marn_jax.datasets.umdfaces import Umdfaces
from marn_jax.datasets.wildest_faces import WildestFaces
from marn_jax.datasets.ytf import Ytf
from marn_jax.errors import require_choice

BUILDERS: dict[str, type[FaceDataset]] = {
    builder.name: builder
    for builder in (
        Folder,
        Interviews,
        Lfw,
        LfwClips,
        LfwClipsUnseen,
        LfwPeople,
        Ytf,
        Ijbs,
        Pasc,
        Ijbb,
        Ijbc,
        WildestFaces,
        Umdfaces,
        MsCeleb,
        Recordio,
    )
}


def builder_for(name: str) -> type[FaceDataset]:
    require_choice("data.name", name, ["features", "quickstart", *BUILDERS])
    return BUILDERS[name]
