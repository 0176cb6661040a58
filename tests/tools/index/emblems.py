"""Look-alike emblems, for the tests and the benchmark: three frames and two mottoes are shared by all."""

import math
import random

from PIL import Image, ImageDraw, ImageFont

COLOURS = ("#c0392b", "#1f618d", "#1e8449", "#6c3483", "#212f3d")


def emblem(number):
    """On a transparent ground. Only the symbol in the middle is this number's own."""
    chance = random.Random(number)
    image = Image.new("RGBA", (512, 512))
    draw = ImageDraw.Draw(image)
    ink = COLOURS[number % len(COLOURS)]
    for radius, fill in ((250, ink), (232, "#fdf6e3"), (222, ink), (216, "#fdf6e3")):
        draw.regular_polygon((256, 256, radius), (6, 8, 60)[number % 3], fill=fill)
    font = ImageFont.load_default(34)
    draw.text((256, 112), "FOUNDED 1897", ink, font, anchor="mm", stroke_width=1)
    draw.text((256, 400), ("TRADING CO", "ROWING CLUB")[number % 2], ink, font, anchor="mm", stroke_width=1)
    for _ in range(4):
        x, y, sides = chance.randint(195, 317), chance.randint(205, 307), chance.randint(3, 7)
        corners = [
            (2 * math.pi * (side + chance.random()) / sides, chance.randint(25, 70)) for side in range(sides)
        ]
        points = [(x + reach * math.cos(turn), y + reach * math.sin(turn)) for turn, reach in corners]
        draw.polygon(points, chance.choice(COLOURS))
    return image.resize((256, 256), Image.Resampling.LANCZOS)


def in_scene(mark, photo, chance):
    """A 320 px crop of `photo` in which `mark`, slightly turned, spans 30% to 75% of the width."""
    side = chance.randint(96, 240)
    mark = mark.rotate(chance.uniform(-10, 10), Image.Resampling.BICUBIC).resize((side, side))
    scene = photo.convert("RGB").resize((320, 320))
    scene.paste(mark, (chance.randint(0, 320 - side), chance.randint(0, 320 - side)), mark)
    return scene
