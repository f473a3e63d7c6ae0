from functools import cache

import cv2
import numpy as np
import pytest

from marn_jax import TemplateMaker
from tests.support import read_video


@pytest.fixture(scope="session")
def maker_at(real_data):
    return cache(lambda step: TemplateMaker(frame_step=step))


@pytest.fixture(scope="session")
def maker(maker_at):
    return maker_at(1)


class Cast:
    """The GRID speakers: their frames, and how alike a template is to their untouched clips."""

    def __init__(self, folder, maker):
        self.frames = cache(lambda name: read_video(folder / f"{name}.mpg"))
        self._vector = cache(lambda name: maker.template(folder / f"{name}.mpg").vector)

    def likeness(self, template, name):
        return template.vector @ self._vector(name)

    def head(self, name, frame, height):
        """Head and shoulders, with a face of about `height` pixels."""
        picture = self.frames(name)[frame % 75][24:, 60:300]
        return cv2.resize(
            picture, None, fx=height / 150, fy=height / 150, interpolation=cv2.INTER_AREA
        )


@pytest.fixture(scope="session")
def cast(real_data, maker_at):
    return Cast(real_data / "videos/grid", maker_at(10))


@pytest.fixture(scope="session")
def stage():
    """Pastes (picture, left, top) onto a textured backdrop."""

    def compose(*parts, size=(288, 360)):
        blobs = np.random.default_rng(0).integers(90, 160, (9, 12, 3), np.uint8)
        frame = cv2.resize(blobs, size[::-1], interpolation=cv2.INTER_CUBIC)
        for picture, left, top in parts:
            place = frame[top : top + picture.shape[0], left : left + picture.shape[1]]
            place[:] = picture[: place.shape[0], : place.shape[1]]
        return frame

    return compose
