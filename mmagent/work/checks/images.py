"""The check of an image's format, size and pixels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from PIL import ExifTags, Image, ImageChops
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from mmagent.errors import InputError
from mmagent.images import load_image
from mmagent.scoring import Scorer
from mmagent.types import Box
from mmagent.work.checks.base import Check, Delivery, Reference, Undecided, Unfit, WorkPath

MAX_PIXELS = 100_000_000
_LOSSY = ("jpeg", "webp", "avif", "heif")
_BLOCK = 8  # JPEG's noise averages out over its own blocks


def _has_area(box: Box) -> Box:
    if not (0 <= box[0] < box[2] and 0 <= box[1] < box[3]):
        raise ValueError(f"{list(box)} is not [left, top, right, bottom] in pixels")
    return box


def _as_boxes(given: object) -> object:
    return [given] if isinstance(given, list) and given and not isinstance(given[0], list) else given


def _format_name(given: object) -> object:
    return str(given).lower().replace("jpg", "jpeg")


Boxes = Annotated[tuple[Annotated[Box, AfterValidator(_has_area)], ...], BeforeValidator(_as_boxes)]
Format = Annotated[Literal["png", "jpeg", "webp", "gif", "bmp", "tiff"], BeforeValidator(_format_name)]


class ImageCheck(Check):
    kind = "image"

    path: WorkPath = Field(alias="image")
    format: Format | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    max_side: PositiveInt | None = None
    covered: Boxes = ()
    """Each must be one flat colour."""
    same_as: Reference | None = None
    apart_from: Boxes = ()
    tolerance: int = Field(12, ge=0, le=254)
    """In levels of 255."""

    @model_validator(mode="after")
    def _has_an_original(self) -> Self:
        if self.apart_from and not self.same_as:
            raise ValueError("`apart_from` goes with `same_as`")
        if self.same_as:
            load_image(self.same_as)
        return self

    @property
    def references(self) -> tuple[Path, ...]:
        return (self.same_as,) if self.same_as else ()

    def problems(self, delivery: Delivery, scorer: Scorer) -> Iterator[str]:
        file = delivery.folder / self.path
        try:
            pixels = load_image(file.read_bytes(), max_pixels=MAX_PIXELS).pixels
        except InputError as error:
            raise Unfit(str(error).removeprefix("the image: ")) from None
        with Image.open(file) as stored:
            found = str(stored.format).lower().replace("mpo", "jpeg")  # as phones write it
            conceals = bool(self.covered) and _has_unseen_pixels(stored)
        if self.format and found != self.format:
            yield f"it is {found}, not {self.format}"
        if self.size and pixels.size != self.size:
            yield f"it is {_size(pixels.size)}, not {_size(self.size)}"
        if self.max_side and max(pixels.size) > self.max_side:
            yield f"it is {_size(pixels.size)}, and no side may be over {self.max_side}"
        if conceals:
            yield "it has transparency, a thumbnail or several frames, which can keep what should be covered"
        # Print that is a few levels from its background can be brought back, so only compression gets slack.
        slack = self.tolerance * (found in _LOSSY)
        yield from (
            f"{list(box)} is not one flat colour" for box in self.covered if _shows(pixels, box, slack)
        )
        if self.same_as:
            yield from self._changes(pixels, self.same_as)

    def _changes(self, pixels: Image.Image, original: Path) -> Iterator[str]:
        try:
            before = load_image(original).pixels
        except InputError as error:
            raise Undecided(str(error)) from None
        if before.size != pixels.size:
            yield f"it is {_size(pixels.size)}, but {original.name} is {_size(before.size)}"
            return
        difference = ImageChops.difference(before, pixels)
        for box in self.apart_from:
            difference.paste(0, box)
        blocks = np.asarray(difference.reduce(_BLOCK)).max(axis=2)
        if blocks.max() > self.tolerance:
            row, column = np.unravel_index(blocks.argmax(), blocks.shape)
            yield f"it differs from {original.name} near x={column * _BLOCK}, y={row * _BLOCK}"


def _shows(pixels: Image.Image, box: Box, slack: int) -> bool:
    if box[2] > pixels.width or box[3] > pixels.height:
        return True
    return bool(np.ptp(np.asarray(pixels.crop(box)), axis=(0, 1)).max() > slack)


def _has_unseen_pixels(image: Image.Image) -> bool:
    try:
        if getattr(image, "is_animated", False) or image.getexif().get_ifd(ExifTags.IFD.IFD1):
            return True
    except Exception:  # each decoder fails in its own way
        raise Unfit("it is damaged beyond its first frame") from None
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255)


def _size(size: tuple[int, int]) -> str:
    return "{}x{}".format(*size)
