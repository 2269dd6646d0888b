"""Writes JPEG files into one folder for each class, for those who have no photos at hand.

python make_photos.py photos [COUNT]
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

HEIGHT, WIDTH = 600, 800
TINTS = {"autumn": (150, 90, 30), "forest": (40, 130, 60), "sea": (30, 90, 150)}


def main(folder: str, count: str = "960") -> None:
    random = np.random.default_rng(0)
    grain = random.integers(0, 40, (2 * HEIGHT, WIDTH, 3), np.uint8)
    for number in range(int(count)):
        name, tint = list(TINTS.items())[number % len(TINTS)]
        patches = np.clip(tint + random.normal(0, 40, (6, 8, 3)), 0, 215).astype(np.uint8)
        pixels = patches.repeat(100, axis=0).repeat(100, axis=1) + grain[number % HEIGHT :][:HEIGHT]
        path = Path(folder, name, f"{number:04}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tf.io.encode_jpeg(pixels, quality=90).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
