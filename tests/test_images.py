import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from mmagent import InputError
from mmagent.images import data_url, encode, load_image
from tests.loopback import Reply, serve
from tests.pictures import BLUE, GREEN, RED, YELLOW, centre, near, noise, quadrants

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF")
# What a camera stores for each EXIF orientation: the inverse of what a viewer then does.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def saved(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def assert_upright(pixels):
    assert (pixels.mode, pixels.size) == ("RGB", (400, 200))
    corners = [pixels.getpixel(point) for point in ((50, 50), (350, 50), (50, 150), (350, 150))]
    assert all(map(near, corners, (RED, GREEN, BLUE, YELLOW))), corners


@pytest.mark.parametrize("image_format", FORMATS)
def test_every_format_loads_whatever_its_name(tmp_path, image_format):
    (tmp_path / "photo é.jpg").write_bytes(saved(quadrants(), image_format))
    assert_upright(load_image(tmp_path / "photo é.jpg").pixels)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_every_orientation_is_applied_once(image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(quadrants().transpose(STORED[orientation]), image_format, exif=exif.tobytes())
    for source in (content, Image.open(io.BytesIO(content))):
        picture = load_image(source)
        assert_upright(picture.pixels)
        assert_upright(load_image(picture.pixels).pixels)


def test_metadata_does_not_survive():
    exif = Image.Exif()
    exif[0x010F] = "SecretCamera"
    pixels = load_image(saved(quadrants(), "JPEG", exif=exif, comment="SecretCamera")).pixels
    assert not pixels.getexif()
    assert all(
        b"SecretCamera" not in encode(pixels, image_format) for image_format in ("JPEG", "PNG", "WEBP")
    )


def test_damaged_exif_does_not_cost_the_photo():
    assert_upright(load_image(saved(quadrants(), "PNG", exif=b"Exif\0\0not really")).pixels)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "backdrop"), [((0, 0, 0), (255, 255, 255)), ((255, 255, 255), (0, 0, 0))])
def test_a_drawing_on_transparency_stays_visible(mode, ink, backdrop):
    drawing = Image.new("RGBA", (40, 40), (*ink, 0))
    drawing.paste((*ink, 255), (10, 10, 30, 30))
    pixels = load_image(saved(drawing.convert(mode))).pixels
    assert (centre(pixels), pixels.getpixel((0, 0))) == (ink, backdrop)


@pytest.mark.parametrize(
    ("mode", "image_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("YCbCr", "JPEG")]
)
def test_other_colour_modes(mode, image_format):
    assert_upright(load_image(saved(quadrants().convert(mode), image_format)).pixels)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "mine".encode("utf-16-be"))
    assert near(centre(load_image(saved(Image.new("RGB", (8, 8), RED), icc_profile=swapped)).pixels), GREEN)
    assert centre(load_image(saved(Image.new("RGB", (8, 8), RED), icc_profile=b"damaged")).pixels) == RED


@pytest.mark.parametrize(
    ("white", "dtype", "image_format"),
    [
        (65535, np.uint16, "PNG"),
        (65535, ">u2", "TIFF"),
        (4095, np.uint16, "TIFF"),
        (1, np.float32, "TIFF"),
        (10, np.float32, "TIFF"),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(white, dtype, image_format):
    ramp = Image.fromarray((np.array([[0, 0.25, 0.5, 1]]) * white).astype(dtype))
    values = np.asarray(load_image(saved(ramp, image_format)).pixels)[0, :, 0]
    assert values.tolist() == pytest.approx([0, 64, 128, 255], abs=1)


def test_an_animation_gives_its_first_frame():
    frames = [Image.new("RGB", (8, 8), colour) for colour in (RED, BLUE)]
    assert centre(load_image(saved(frames[0], "GIF", save_all=True, append_images=frames[1:])).pixels) == RED


def test_every_kind_of_source_gives_the_same_picture(tmp_path):
    image = noise(30, 20)
    image.save(tmp_path / "a.png")
    with serve(lambda _: saved(image)) as server:
        sources = [
            image,
            saved(image),
            tmp_path / "a.png",
            str(tmp_path / "a.png"),
            data_url(image),
            server.url,
        ]
        assert len({load_image(source).digest for source in sources}) == 1


def test_the_callers_image_is_neither_changed_nor_shared():
    image = Image.new("RGB", (4, 4), RED)
    image.info["dpi"] = (72, 72)
    picture = load_image(image)
    image.paste(BLUE, (0, 0, 4, 4))
    assert (centre(picture.pixels), image.info) == (RED, {"dpi": (72, 72)})


def header_of(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"question,answer\n", "not a readable"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a readable"),
        (header_of(17_000, 17_000), "limit of 256 MP"),
        (header_of(100_000, 100_000), "limit of 256 MP"),
        (header_of(16_320, 12_240), "truncated"),  # 200 MP passes the limit
        *((saved(noise(64, 64), name)[:-900], "truncated|not a readable") for name in FORMATS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("error")
def test_a_bad_file_gets_one_line_with_its_name(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"^\S*bad\.png: .*({cause}).*$"):
        load_image(tmp_path / "bad.png")


def test_a_bad_url_is_bad_input():
    with serve(lambda _: Reply("gone", 404)) as server, pytest.raises(InputError, match="404"):
        load_image(server.url + "/a.png")
