import cv2
import numpy as np
import pytest

from marn_jax.faces.stills import read_still
from marn_jax.settings import DataSettings, EmbedderSettings
from tests.support import store_of, thumbnail_embedder, unit

BOX = (70, 60, 110, 130)  # Where the face is in every 250x250 picture: x, y, width, height.


class Studio:
    """Pictures of numbered people, and the config fields that embed them.

    With the test data they are LFW's faces, found by YuNet and embedded by SFace. Without, they
    are coloured patterns, cut at the given boxes and embedded as thumbnails.
    """

    def __init__(self, people, fields):
        self.people, self.fields = people, fields

    def picture(self, person, take=0):
        if self.people:
            return read_still(self.people[person][take % len(self.people[person])])
        colours = np.random.default_rng(person).uniform(60, 200, (8, 8, 3)) + np.random.default_rng(
            [person, take]
        ).normal(0, 30, (8, 8, 3))
        return cv2.resize(colours.clip(0, 255).astype(np.uint8), (250, 250))

    def frames(self, person, take=0, count=3):
        return [cv2.blur(self.picture(person, take), (1 + 4 * i,) * 2) for i in range(count)]

    def save(self, path, picture):
        path.parent.mkdir(parents=True, exist_ok=True)
        assert cv2.imwrite(str(path), picture[..., ::-1])

    def store(self, name, path, **more):
        own = {key[5:]: value for key, value in self.fields.items() if key.startswith("data.")}
        embedder = {
            key[9:]: str(value) for key, value in self.fields.items() if key.startswith("embedder.")
        }
        return store_of(DataSettings(name, str(path), **own | more), EmbedderSettings(**embedder))


@pytest.fixture(scope="session")
def studio(request, tmp_path_factory):
    try:
        return Studio(request.getfixturevalue("photographs"), {})
    except pytest.skip.Exception:
        return Studio(
            None,
            thumbnail_embedder(tmp_path_factory.mktemp("models"))
            | {"data.align": False, "data.cropped": True},
        )


def mean_vectors(store):
    """The oracle's template of each medium, by name: the unit mean of its raw frames."""
    sums = [store.frames(row).astype(float).sum(axis=0) for row in range(len(store.media))]
    return dict(zip(store.media.names.tolist(), unit(np.array(sums)), strict=True))
