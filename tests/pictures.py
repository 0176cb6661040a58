"""Small images whose content a test can check."""

import numpy as np
from PIL import Image

RED, GREEN, BLUE, YELLOW = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8))


def quadrants(width=400, height=200):
    """Red and green above, blue and yellow below."""
    return Image.fromarray(np.array([[RED, GREEN], [BLUE, YELLOW]], dtype=np.uint8)).resize(
        (width, height), Image.Resampling.NEAREST
    )


def near(colour, expected, tolerance=12):
    return all(abs(a - b) <= tolerance for a, b in zip(colour, expected, strict=True))


def centre(image):
    return image.convert("RGB").getpixel((image.width // 2, image.height // 2))
