"""Faster forms of the steps that `capsules.layers` marks as `tunable`, with the same numbers.

`primary.py` and `latent.py` choose among the forms, and the other files compute them.
Importing this package, which only TensorFlow's steps do, puts them to work.
docs/speed.md derives each.
"""

from capsules.tuned import angles, latent, primary, tflite
from capsules.tuned.latent import gains_from_known_batch
from capsules.tuned.xla import fusing_allowed

__all__ = ["angles", "fusing_allowed", "gains_from_known_batch", "latent", "primary", "tflite"]
