"""Five-point alignment to the templates of SphereFace (112x96) and ArcFace (112x112)."""

import cmath

import cv2
import numpy as np

# (x, y) in a 112x96 crop: the eyes, the nose and the mouth's corners, image-left first.
_TEMPLATE = np.array(
    [
        [30.2946, 51.6963],
        [65.5318, 51.5014],
        [48.0252, 71.7366],
        [33.5493, 92.3655],
        [62.7299, 92.2041],
    ]
)


def template(size: tuple[int, int]) -> np.ndarray:
    """Where the five landmarks belong, `[5, 2]`, in a crop of (height, width)."""
    height, width = size
    scale = height / 112
    return _TEMPLATE * scale + [(width - 96 * scale) / 2, 0]


_UPRIGHT = template((112, 112)) @ [1, 1j]
_UPRIGHT -= _UPRIGHT.mean()


def roll_of(points: np.ndarray) -> float:
    """In radians, clockwise, of five landmarks given as x + iy."""
    return cmath.phase(np.vdot(_UPRIGHT, points))


def nose_offset(points: np.ndarray, roll: float) -> float:
    """How far the nose is from the face's midline, in pixels."""
    return abs(((points[2] - points[[0, 1, 3, 4]].mean()) * cmath.exp(-1j * roll)).real)


def face_height_of(landmarks: np.ndarray) -> float:
    """An estimate from `[5, 2]` landmarks alone: an aligned face about fills its crop."""
    return 112 / float(np.hypot(*similarity_transform(landmarks, template((112, 112)))[:, 0]))


def similarity_transform(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least-squares rotation, scale and shift, `[2, 3]`, between two sets of points."""
    # As complex numbers the transform is z -> a z + b: an ordinary linear regression.
    z, w = source @ [1, 1j], target @ [1, 1j]
    z_mean, w_mean = z.sum() / len(z), w.sum() / len(w)
    a = np.vdot(z - z_mean, w - w_mean) / np.vdot(z - z_mean, z - z_mean)
    return as_matrix(a, w_mean - a * z_mean)


def as_matrix(a: complex, b: complex) -> np.ndarray:
    """The map z -> a z + b of points x + iy, as `[2, 3]`."""
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


def align(
    image: np.ndarray, landmarks: np.ndarray, size: tuple[int, int], cubic: bool = True
) -> np.ndarray:
    """The crop of (height, width) that puts `landmarks` on the template; black outside."""
    return warp(image, similarity_transform(landmarks, template(size)), size, cubic)


def cut_box(image: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The box (left, top, right, bottom) stretched to (height, width); black outside."""
    scale = size[::-1] / (box[2:] - box[:2])
    # Boxes run along pixels' edges, and the warp counts from their centres.
    return warp(image, np.column_stack([np.diag(scale), (0.5 - box[:2]) * scale - 0.5]), size)


def warp(
    image: np.ndarray, transform: np.ndarray, size: tuple[int, int], cubic: bool = True
) -> np.ndarray:
    """Applies `[2, 3]` to give (height, width). If `cubic`, enlarging keeps more of the detail."""
    (a, b, _), (c, d, _) = transform.tolist()
    area = abs(a * d - b * c)
    if cubic and area > 1.5:
        return _enlarged(*_visible_part(image, transform, size), size)
    if area < 0.25:
        image, transform = _visible_part(image, transform, size)
    # Interpolation alone would skip most pixels of a large face, and turn its detail into noise.
    while area < 0.25 and min(image.shape[:2]) > 8:
        image, area = halved(image), 4 * area
        transform = transform @ [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]
    return cv2.warpAffine(image, transform, size[::-1])


def _enlarged(image: np.ndarray, transform: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Black begins at the picture's very edge. Blended in, it would smear over the face."""
    warped = cv2.warpAffine(
        image, transform, size[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    everywhere = np.ones(image.shape[:2], np.uint8)
    inside = cv2.warpAffine(everywhere, transform, size[::-1], flags=cv2.INTER_NEAREST)
    return warped if inside.all() else warped * inside[..., None]


def halved(image: np.ndarray) -> np.ndarray:
    """The mean of each 2x2 block, which is far faster than any other reduction."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    even = image[: 2 * height, : 2 * width]
    return cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)


def _visible_part(
    image: np.ndarray, transform: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """What the warp reads, with a margin, and the transform from there."""
    spans = []
    for (a, b, c), length in zip(
        cv2.invertAffineTransform(transform).tolist(), image.shape[1::-1], strict=True
    ):
        read = [a * x + b * y + c for x in (-3, size[1] + 3) for y in (-3, size[0] + 3)]
        low = int(min(max(min(read) - 2, 0), length - 1))
        spans.append(slice(low, max(int(max(read)) + 3, low + 1)))
    columns, rows = spans
    return image[rows, columns], transform @ [[1, 0, columns.start], [0, 1, rows.start], [0, 0, 1]]
