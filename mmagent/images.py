"""The one place where images are decoded, normalised and given their ids."""

import base64
import binascii
import hashlib
import io
import os
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from mmagent.errors import InputError, ServiceError, ToolError
from mmagent.files import read_bytes, write_atomically
from mmagent.paths import user_path
from mmagent.types import Box, ImageSource

MAX_PIXELS = 256_000_000
MAX_FILE_BYTES = 1 << 30
MAX_DOWNLOAD_BYTES = 100 << 20
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"]
)

# Naming the decoders keeps files away from Pillow's others, one of which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_FORMAT_NAMES = "JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF"
_PORTABLE_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "WEBP": ".webp"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    # Pillow's own guard would refuse a 200 MP phone photo.
    # It warns past its limit and raises at twice that; between the two, `load_image` gives the message.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright, 8-bit sRGB pixels at full resolution, with no metadata. Never change them in place."""

    pixels: Image.Image
    id: str = ""
    parent: str | None = None
    """For a crop, the id of the image it was cut from."""
    box: Box | None = None
    """For a crop, where it lies in `parent`."""
    file: tuple[str, bytes] | None = field(default=None, repr=False)
    """The suffix and bytes it was decoded from, so that saving it needs no second encoding."""

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.size

    @property
    def suffix(self) -> str:
        return self.file[0] if self.file else ".png"

    def to_file(self) -> bytes:
        """A file of type `suffix` that loads as exactly these pixels."""
        return self.file[1] if self.file else encode(self.pixels)

    def store(self, folder: Path) -> Path:
        """Keep it in `folder` under a name made from its content, unless it is there already."""
        path = folder / f"{self.digest[:24]}{self.suffix}"
        if not path.exists() or self._is_cut_short(path):
            write_atomically(path, self.to_file())
        return path

    def _is_cut_short(self, path: Path) -> bool:
        """As a power cut or a broken copy leaves a file. Finding out costs no encoding."""
        if self.file:
            return path.stat().st_size != len(self.file[1])
        return b"IEND" not in path.read_bytes()[-8:]

    @cached_property
    def digest(self) -> str:
        """Equal for equal pixels, whatever file they came from."""
        digest = hashlib.sha256(f"{self.size}".encode())
        digest.update(self.pixels.tobytes())
        return digest.hexdigest()


class Gallery(Mapping[str, Picture]):
    """The images of one conversation, numbered `image_1`, `image_2`, ... in order of arrival."""

    def __init__(self) -> None:
        self._pictures: dict[str, Picture] = {}
        self._lock = threading.Lock()

    def add(
        self, source: ImageSource | Picture, parent: str | None = None, box: Box | None = None
    ) -> Picture:
        loaded = load_image(source)
        with self._lock:
            picture = Picture(loaded.pixels, f"image_{len(self._pictures) + 1}", parent, box, loaded.file)
            self._pictures[picture.id] = picture
        return picture

    def find(self, reference: str | int) -> Picture:
        """The image a model means by `image_2`, `Image 2`, `image_2.png` or `2`."""
        number = re.fullmatch(r"<?(?:image|img)?[ _-]?(\d{1,6})>?(?:\.\w+)?", str(reference).strip().lower())
        if number and (picture := self._pictures.get(f"image_{int(number[1])}")):
            return picture
        valid = f"Valid ids: {', '.join(self)}." if self else "This conversation has no images."
        raise ToolError(f"There is no image {str(reference)[:40]!r}. {valid}")

    def __getitem__(self, image_id: str) -> Picture:
        return self._pictures[image_id]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._pictures))

    def __len__(self) -> int:
        return len(self._pictures)


def load_image(source: ImageSource | Picture, *, max_pixels: int = MAX_PIXELS) -> Picture:
    """Decode `source` as a person would see it, or raise `InputError` with its name and the cause.

    A string may name a local file or a private host, so pass untrusted images as bytes.
    """
    if isinstance(source, Picture):
        return source
    if isinstance(source, Image.Image):
        name, content = getattr(source, "filename", "") or "the image", None
    else:
        name, content = _read(source)
    try:
        image = source if isinstance(source, Image.Image) else _open(content or b"", name)
        if not 0 < image.width * image.height <= max_pixels:
            raise InputError(
                f"{name}: {image.width}x{image.height} pixels is outside the limit of {max_pixels / 1e6:g} MP"
            )
        suffix = _PORTABLE_SUFFIXES.get(image.format or "")
        pixels = _normalise(image)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{name}: more pixels than the limit of {max_pixels / 1e6:g} MP") from None
    except InputError:
        raise
    except Exception as error:  # each decoder fails in its own way
        raise InputError(f"{name}: the image is damaged or truncated ({_one_line(error)})") from None
    return Picture(pixels, file=(suffix, content) if suffix and content else None)


def encode(pixels: Image.Image, image_format: str = "PNG", quality: int = 92) -> bytes:
    """A PNG, JPEG or WebP file. It has no metadata if `pixels` came from a `Picture`."""
    buffer = io.BytesIO()
    if image_format == "PNG":
        pixels.save(buffer, "PNG", compress_level=1)
    else:
        pixels.save(buffer, image_format, quality=quality)
    return buffer.getvalue()


def data_url(pixels: Image.Image, image_format: str = "PNG", quality: int = 92) -> str:
    content = base64.b64encode(encode(pixels, image_format, quality)).decode()
    return f"data:image/{image_format.lower()};base64,{content}"


def shrink(pixels: Image.Image, longest_side: int) -> Image.Image:
    """A copy that fits a square of `longest_side`, or `pixels` itself if it already does."""
    scale = longest_side / max(pixels.size)
    if scale >= 1:
        return pixels
    size = (max(1, round(pixels.width * scale)), max(1, round(pixels.height * scale)))
    return pixels.resize(size, Image.Resampling.LANCZOS, reducing_gap=3.0)


def _read(source: str | os.PathLike[str] | bytes) -> tuple[str, bytes]:
    if isinstance(source, bytes):
        return "the image", source
    if isinstance(source, io.RawIOBase | io.BufferedIOBase):
        return str(getattr(source, "name", "the image")), source.read()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"an image must be a path, URL, bytes or PIL image, not {type(source).__name__}")
    if isinstance(source, str) and source[:5].lower() == "data:":
        try:
            return "the data URL", base64.b64decode(source.partition(",")[2])
        except (binascii.Error, ValueError):
            raise InputError("the data URL: not valid base64") from None
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        from mmagent.fetch import fetch

        try:
            return source, fetch(source, allow_private=True, max_bytes=MAX_DOWNLOAD_BYTES).body
        except (ToolError, ServiceError) as error:
            raise InputError(str(error) if source in str(error) else f"{source}: {error}") from None
    return str(source), read_bytes(user_path(source), MAX_FILE_BYTES)


def _open(content: bytes, name: str) -> Image.Image:
    if not content:
        raise InputError(f"{name}: the file is empty")
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError(f"{name}: not a readable {_FORMAT_NAMES} image") from None


def _normalise(image: Image.Image) -> Image.Image:
    image.load()
    profile, turn = image.info.get("icc_profile"), _upright_turn(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA")
        alpha = image.getchannel("A")
    image = _to_srgb(image, profile)
    if alpha is not None and alpha.getextrema() != (255, 255):
        image = Image.composite(image, Image.new("RGB", image.size, _backdrop(image, alpha)), alpha)
    # Always a new image: the caller may change theirs, and a decoder's keeps its file and EXIF block.
    image = image.copy() if turn is None else image.transpose(turn)
    image.info = {}
    return image


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` rewrites the whole EXIF block, and so fails on a fault anywhere in it."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    low, high = min(0.0, float(values.min())), float(values.max())
    # Sensors store 8, 10, 12 or 14 bits in 16; scaling those as 16 would give a black picture.
    whites = (1,) if image.mode == "F" else (255, 1023, 4095, 16383, 65535)
    white = next((white for white in whites if high <= white), high)
    return Image.fromarray(((values - low) * (255 / (white - low))).round().astype(np.uint8))


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "srgb" not in ImageCms.getProfileDescription(source).lower():
                srgb = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
        except (ImageCms.PyCMSError, OSError):
            pass  # viewers also ignore a profile that is damaged or meant for another mode
    return image if image.mode == "RGB" else image.convert("RGB")


def _backdrop(image: Image.Image, alpha: Image.Image) -> str:
    """White, as on a page, unless all that is drawn is white too."""
    histogram = image.convert("L").histogram(alpha.point(lambda value: 255 * (value > 127)))
    visible = sum(histogram)
    return "black" if visible and sum(histogram[235:]) > 0.99 * visible else "white"


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
