"""What the server of `processes.py` imports, once, before it forks. It runs no operation."""

import gc
import importlib

from experiments.cli import runtime

runtime.start_tensorflow()
for name in ("experiments.speed.parts", "tests.processes"):
    importlib.import_module(name)
gc.freeze()
