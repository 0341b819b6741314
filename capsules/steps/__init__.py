"""How each backend differentiates and runs an `ImageModel`. The model states what to compute."""

import importlib
from typing import Any

from capsules import backend

Steps: Any = importlib.import_module(f"capsules.steps.{backend.NAME}").Steps
