"""Searches a video's frames for new faces, in tiles, and only in tiles that have changed."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from marn_jax.faces.align import halved
from marn_jax.faces.close_ups import Face, Guess
from marn_jax.faces.detections import Detector, padded_size

# The score from which a detection is worth a closer look. A face of 20 pixels often gets no more.
CANDIDATE, _LARGE_CANDIDATE, _SMALL = 0.06, 0.25, 32
_LARGEST_TILE, _OVERLAP = 384, 32
_LEVEL_RATIO = 3.5  # A face that a seam spoils is then large enough for the next level.
_LONGEST_SIDE = 3840
_SHORTEST_LONG_SIDE = 190  # A smaller picture is enlarged to this.
_CELL = 4  # Change is measured on cells of this many pixels a side.
_CHANGE, _CHANGED_CELLS = 12, 4  # Grey levels, in this many cells: a part of a 15-pixel face.


@dataclass(eq=False)
class _Tile:
    scale: float
    rows: slice  # In the frame at that scale.
    columns: slice
    cells: tuple[slice, slice]
    searched: np.ndarray | None = None  # Its cells when it was last searched.
    busy: bool = False  # Whether it had changed at the last search.


class Search:
    """For frames of one size. Each level of a pyramid is cut into overlapping tiles."""

    def __init__(self, detector: Detector, height: int, width: int):
        self._detector, longest = detector, max(height, width)
        finest = min(max(_SHORTEST_LONG_SIDE / longest, 1), _LONGEST_SIDE / longest)
        # One shape for all of a frame's tiles, so that one program serves.
        self._shape = (_tile_side(round(height * finest)), _tile_side(round(width * finest)))
        coarsest = min(finest, self._shape[0] / height, self._shape[1] / width)
        levels = math.ceil(math.log(finest / coarsest, _LEVEL_RATIO))
        self._sizes = {
            scale: (max(round(width * scale), 1), max(round(height * scale), 1))
            for scale in [*(finest / _LEVEL_RATIO**level for level in range(levels)), coarsest]
        }
        self._finest = next(iter(self._sizes))
        self._cell = _CELL / self._finest
        self._grid = (max(int(width / self._cell), 1), max(int(height / self._cell), 1))
        self._tiles = [
            _Tile(scale, rows, columns, (self._cells(rows, scale), self._cells(columns, scale)))
            for scale, (across, down) in self._sizes.items()
            for rows in _spans(down, self._shape[0])
            for columns in _spans(across, self._shape[1])
        ]

    def changed_tiles(
        self, picture: np.ndarray, known: Sequence[Face], lost: Sequence[Face], thorough: bool
    ) -> list[_Tile]:
        """Those that differ from when they were last returned, other than in `known` faces.

        Some always do: those around a person, or all under a moving camera. Unless `thorough`,
        such tiles of the finest level, which only small faces need, sit out every other search.
        """
        cells = _resized(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), self._grid)
        watched, vacated = np.ones(cells.shape, bool), np.zeros(cells.shape, bool)
        for face in known:
            watched[self._under(face, growth=0.2)] = False
        for face in lost:
            vacated[self._under(face)] = True
        due, may_rest = [], len(self._sizes) > 1 and not thorough
        for tile in self._tiles:
            now, rests = cells[tile.cells], tile.busy and may_rest and tile.scale == self._finest
            tile.busy = False
            if tile.searched is not None and not vacated[tile.cells].any():
                changed = (cv2.absdiff(now, tile.searched) > _CHANGE) & watched[tile.cells]
                if rests or np.count_nonzero(changed) < _CHANGED_CELLS:
                    continue
                tile.busy = True
            tile.searched = now.copy()
            due.append(tile)
        return due

    def candidates(
        self, picture: np.ndarray, tiles: Sequence[_Tile], quarter_turns: Collection[int]
    ) -> list[Guess]:
        """Where there may be faces that are rolled by one of `quarter_turns`, best first."""
        levels = {
            scale: _resized(picture, self._sizes[scale]) for scale in {t.scale for t in tiles}
        }
        shape, scored = self._shape, []
        for turns in quarter_turns if tiles else ():
            canvases = np.zeros((len(tiles), *shape, 3), np.uint8)
            for canvas, tile in zip(canvases, tiles, strict=True):
                part = levels[tile.scale][tile.rows, tile.columns]
                canvas[: part.shape[0], : part.shape[1]] = part
            turned = np.rot90(canvases, turns, (1, 2))
            middle, turned_middle = complex(*shape[::-1]) / 2, complex(*turned.shape[2:0:-1]) / 2
            found = self._detector.detect([np.ascontiguousarray(each) for each in turned])
            for tile, faces in zip(tiles, found, strict=True):
                origin = complex(tile.columns.start, tile.rows.start) + middle
                for (left, top, right, bottom), score in zip(
                    faces.boxes.tolist(), faces.scores.tolist(), strict=True
                ):
                    if score < _LARGE_CANDIDATE and (
                        bottom - top > _SMALL or turns or tile.scale < self._finest
                    ):
                        continue
                    offset = complex(left + right, top + bottom) / 2 - turned_middle
                    centre = (origin + offset * 1j**turns) / tile.scale
                    height = max(right - left, bottom - top, 4) / tile.scale
                    scored.append((score, Guess(picture, centre, height, turns * math.pi / 2)))
        return [guess for _, guess in sorted(scored, key=lambda each: -each[0])]

    def _cells(self, span: slice, scale: float) -> slice:
        return slice(
            int(span.start / scale / self._cell), math.ceil(span.stop / scale / self._cell)
        )

    def _under(self, face: Face, growth: float = 0) -> tuple[slice, slice]:
        """The cells of its box, grown on each side by a share of its height: its hair."""
        box = face.box + growth * face.height * np.array([-1, -1, 1, 1])
        left, top, right, bottom = np.maximum(box / self._cell, 0).round().astype(int)
        return np.s_[top:bottom, left:right]


def _tile_count(length: int, side: int) -> int:
    return max(math.ceil((length - _OVERLAP) / (side - _OVERLAP)), 1)


def _tile_side(length: int) -> int:
    count = _tile_count(length, _LARGEST_TILE)
    return padded_size(max(math.ceil((length - _OVERLAP) / count) + _OVERLAP, 1))


def _spans(length: int, side: int) -> list[slice]:
    starts = np.linspace(0, max(length - side, 0), _tile_count(length, side)).round().astype(int)
    return [slice(start, min(start + side, length)) for start in starts.tolist()]


def _resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    while picture.shape[1] >= 2 * size[0] and min(picture.shape[:2]) > 1:
        picture = halved(picture)
    if picture.shape[1::-1] == size:
        return picture
    enlarges = size[0] > picture.shape[1]
    return cv2.resize(
        picture, size, interpolation=cv2.INTER_CUBIC if enlarges else cv2.INTER_LINEAR
    )
