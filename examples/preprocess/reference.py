"""Write a random frame, and what the kernel should make of it."""

import numpy as np

frame = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
normalised = (frame - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
np.save("frame.npy", frame)
np.save("expected.npy", normalised.transpose(2, 0, 1).astype(np.float32))
