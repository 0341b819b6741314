"""A step of `fit` under each Keras backend that is installed, each in a process of its own."""

import importlib.util
import json
import os
import subprocess
import sys
from typing import Any

from experiments.cli.errors import UserError

BACKENDS = ("tensorflow", "jax", "torch")


def is_installed(backend: str) -> bool:
    return importlib.util.find_spec(backend) is not None


def time_step(
    backend: str, settings: dict[str, Any], batch_size: int, repeats: int
) -> dict[str, Any]:
    """Its `step_seconds`, and the backend's `version`."""
    arguments = map(json.dumps, (settings, batch_size, repeats))
    finished = subprocess.run(
        [sys.executable, "-P", "-m", "experiments.speed.backend_step", *arguments],
        env=os.environ | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        cause = finished.stderr.strip().rpartition("\n")[2] or f"status {finished.returncode}"
        raise UserError(f"The step failed under {backend} ({cause}). Try a smaller --preset.")
    return json.loads(finished.stdout.splitlines()[-1])
