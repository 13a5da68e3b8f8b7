"""Paint some of the digits, and have Pillow save them as the BMP files of lesson 14.

python data/make_pictures.py
"""

from pathlib import Path

import numpy as np
from PIL import Image

import colmajor as cm

HERE = Path(__file__).parent
PAPER, PEN = np.array([16, 32, 80]), np.array([255, 160, 0])

digits = cm.idx.read(HERE / "digits-images-idx3-ubyte.gz")
# The widths, 21 and 82, need one and two bytes of padding.
pictures = {"digit.bmp": digits[0, :, 4:25], "three-digits.bmp": np.hstack(digits[:3])[:, 1:-1]}
for name, ink in pictures.items():
    painted = PAPER + (PEN - PAPER) * ink[..., None] // 255
    Image.fromarray(painted.astype("u1")).save(HERE / name)
