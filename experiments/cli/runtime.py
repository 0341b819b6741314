"""Starts TensorFlow as the commands want it: fast, repeatable and quiet."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import io
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from experiments.cli.errors import UserError

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")

_PACKAGES = ("capsules", "data")


@contextlib.contextmanager
def held_back_stderr() -> Iterator[None]:
    """Hides what native code prints whatever the log level, unless the block fails."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(screen, held.read())
            raise
        finally:
            os.dup2(screen, 2)
            os.close(screen)


def print_any_text() -> None:
    """Escapes what the output's encoding lacks, as Python does for stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def version_of(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed under this name"


def print_version() -> None:
    print(f"sparsecaps {version_of('sparsecaps')}")


def ignore_working_folder() -> None:
    """`python -m` looks for modules there first, so a user's data.py would replace ours."""
    home = Path(__file__).resolve().parents[2]
    if Path.cwd().resolve() != home:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd().resolve()]
    for name in _PACKAGES:
        found = importlib.util.find_spec(name)
        if found and found.origin and Path(found.origin).resolve().parents[1] != home:
            raise UserError(
                f"{found.origin} hides sparsecaps's own `{name}` package. "
                "Rename it, or take its folder off PYTHONPATH."
            )


def import_libraries() -> None:
    """Imports Keras, NumPy and scikit-learn, which every command goes on to need."""
    for name in _PACKAGES:
        importlib.import_module(name)


@functools.cache
def start_tensorflow() -> None:
    """Imports TensorFlow. A variable that the user has set keeps its value."""
    wants_logs = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It would report each retry.
    # With oneDNN comes an allocator that keeps its large buffers, which halves a step.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # A process would otherwise claim all of a GPU's memory, and leave none for a second command.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with contextlib.nullcontext() if wants_logs else held_back_stderr():
        import tensorflow as tf
        from tensorflow.python.eager import context
    if not wants_logs:
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=r"(tensorflow|keras)\b")

    # The memory optimizer adds up gradients in whatever order they arrive, so no run would
    # repeat. TensorFlow 2 has no public switch for it.
    config = tf.compat.v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.memory_optimization = rewrites.NO_MEM_OPT
    context.context()._config = config
    # Had a function run already, its copy of the old options would stay in use.
    context.context().function_call_options = None
