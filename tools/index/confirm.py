"""Whether a query shows an indexed image.

Matched features only propose how the two line up: a shared frame or line of text gives plenty of them. The
verdict comes from laying the query over the indexed image and comparing all that they both show.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from mmagent.tools.index.features import Features, Floats

MIN_AGREEMENT = 0.8

_MOST_PAIRS = 200
_MIN_INLIERS = 3
_POSES_TRIED = 3
_SIDE = 128
_MIN_SIDE = 24
_MIN_COVERAGE = 0.06


def agreement(query: Image.Image, query_features: Features, image: Image.Image, features: Features) -> float:
    """From 0 to 1: how much of `image`, where the query covers it, looks the same in the query."""
    poses = list(_poses(query_features, features))
    if abs(np.log(query.width / query.height * image.height / image.width)) < 0.05:
        poses.append(np.eye(3, dtype=np.float32))  # a smooth image has no features, but may be a whole copy
    return max((_compare(query, image, pose) for pose in poses), default=0.0)


def _poses(query: Features, image: Features) -> Iterator[Floats]:
    """Likely homographies from the image to the query, both measured in shares of their longest side."""
    if min(len(query.frames), len(image.frames)) < _MIN_INLIERS:
        return
    cosines = image.descriptors @ query.descriptors.T
    partners, best = cosines.argmax(axis=1), cosines.max(axis=1)
    own = np.argsort(-best)[: min(_MOST_PAIRS, int((best > 0.88).sum()))]
    here, there = image.frames[own], query.frames[partners[own]]
    # Each pair implies a scale, a turn and a shift. As complex numbers: there = factor * here + shift.
    start, end = here[:, 0] + 1j * here[:, 1], there[:, 0] + 1j * there[:, 1]
    factors = there[:, 2] / here[:, 2] * np.exp(1j * (there[:, 3] - here[:, 3]))
    reach = factors[:, None] * (start - start[:, None])
    fits = np.abs(end[:, None] + reach - end) < 0.015 * np.abs(factors[:, None]) + 0.15 * np.abs(reach)
    fits &= np.abs(factors - factors[:, None]) < 0.35 * np.abs(factors[:, None])
    for _ in range(_POSES_TRIED):
        if not fits.size or (inliers := fits[fits.sum(axis=1).argmax()].copy()).sum() < _MIN_INLIERS:
            return
        tolerance = 0.01 * float(np.median(np.abs(factors[inliers])))
        source, target = here[inliers, :2].copy(), there[inliers, :2].copy()
        similarity, kept = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=tolerance)
        if similarity is not None and kept.sum() >= _MIN_INLIERS:
            yield np.vstack([similarity, [0, 0, 1]]).astype(np.float32)
        if inliers.sum() >= 10 and kept.sum() < 0.8 * inliers.sum():  # stretched, or seen at an angle
            homography, _ = cv2.findHomography(here[:, :2].copy(), there[:, :2].copy(), cv2.RANSAC, tolerance)
            if homography is not None:
                yield homography.astype(np.float32)
        fits[inliers], fits[:, inliers] = False, False


def _compare(query: Image.Image, image: Image.Image, pose: Floats) -> float:
    zoom = float(np.sqrt(abs(np.linalg.det(pose[:2, :2])))) * max(query.size)
    side = min(_SIDE, zoom)
    if not side >= _MIN_SIDE:
        return 0.0
    ours, theirs = _scaled(image, side / max(image.size)), _scaled(query, side / zoom)
    warp = (
        np.diag([max(theirs.shape[:2]), max(theirs.shape[:2]), 1]) @ pose @ np.diag([1 / side, 1 / side, 1])
    )
    size, flags = ours.shape[1::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    covered = cv2.warpPerspective(np.ones(theirs.shape[:2], np.float32), warp, size, flags=flags) > 0.99
    if covered.mean() < _MIN_COVERAGE:
        return 0.0
    theirs = cv2.warpPerspective(theirs, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    a, b = (cv2.GaussianBlur(each.mean(axis=2), (0, 0), 1)[covered] for each in (ours, theirs))
    return float(np.nan_to_num(np.corrcoef(a, b)[0, 1]))


def _scaled(image: Image.Image, scale: float) -> Floats:
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32)
