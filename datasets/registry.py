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
from marn_jax.errors import InputError, require_new_name, require_registered
from marn_jax.source_code import code_key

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


BUILT_IN_DATASETS = frozenset(["features", "quickstart", *BUILDERS])


def register_dataset(name: str, builder: type[FaceDataset]) -> None:
    """Adds your own builder, for instance from a config file."""
    require_new_name(name, BUILT_IN_DATASETS)
    if not (isinstance(builder, type) and issubclass(builder, FaceDataset)):
        raise InputError(f"{name} must be a class derived from marn_jax.datasets.base.FaceDataset")
    if builder.__abstractmethods__:
        raise InputError(f"{builder.__name__} needs a method list_media")
    # What a listing decides is keyed by its content, so editing it need not cut the crops again.
    methods = {
        member
        for base in builder.__mro__[: builder.__mro__.index(FaceDataset)]
        for member, value in vars(base).items()
        if callable(value) or hasattr(value, "__get__")
    }
    only_lists = methods <= {"list_media", "protocols", "notes", "find_root"}
    own = {"name": name, "code": "" if only_lists else code_key(builder), "__module__": __name__}
    BUILDERS[name] = type(builder.__name__, (builder,), own)


def builder_for(name: str) -> type[FaceDataset]:
    require_registered("data.name", name, ["features", "quickstart", *BUILDERS])
    return BUILDERS[name]
