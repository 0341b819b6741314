"""Tells images apart by their pixels, whatever their names, places and lossless formats."""

import hashlib

import numpy as np

from data.split import Split

_BATCH = 256
_LEVELS = 65535  # Every 8-bit and 16-bit value is a whole number of these.


def identities(split: Split) -> np.ndarray:
    """A 64-bit digest [N] of each image, at its stored size."""
    found = np.zeros(len(split), np.uint64)
    for start in range(0, len(split), _BATCH):
        indices = np.arange(start, min(start + _BATCH, len(split)))
        found[indices] = split._read_fitted(indices, _digests)
    return found


def _digests(images: np.ndarray) -> np.ndarray:
    digests = []
    for image in np.round(images * _LEVELS).astype("<u2"):
        # One colour picture makes a reader give every other one three channels.
        pixels = image[..., :1] if (image == image[..., :1]).all() else image
        content = repr(pixels.shape).encode() + pixels.tobytes()
        digests.append(hashlib.sha256(content).digest()[:8])
    return np.frombuffer(b"".join(digests), "<u8")
