"""Make NV12 frames of digits, as a camera would give them: python film.py DIGITS.npy OUT.nv12"""

import sys

import numpy as np

WIDTH, HEIGHT = 320, 240
BLACK, WHITE, NO_COLOUR = 16, 235, 128

digits = np.load(sys.argv[1]).reshape(-1, 8, 8)
luma = np.rint(BLACK + (WHITE - BLACK) * digits).repeat(HEIGHT // 8, 1).repeat(WIDTH // 8, 2)
chroma = np.full((len(digits), HEIGHT // 2, WIDTH), NO_COLOUR)
np.concatenate([luma, chroma], axis=1).astype(np.uint8).tofile(sys.argv[2])
