"""Finding run folders, and reading and writing their settings."""

import contextlib
import os
from pathlib import Path

from data.errors import reason
from experiments.cli.errors import UserError
from experiments.runs.config import RunConfig
from experiments.storage import files
from experiments.storage.locks import LEASE_NAME, LOCK_NAME

RUNS_ROOT = "runs"
CONFIG_NAME = "config.json"

# Names the run that was trained last from this working folder, wherever it lies.
_LATEST = Path(RUNS_ROOT, ".latest")
_CLUTTER = (LOCK_NAME, LEASE_NAME, files.OUTPUT_MARKER, ".DS_Store", "Thumbs.db")


def default_folder(mode: str, preset: str, dataset_name: str, seed: int) -> str:
    return files.join(RUNS_ROOT, f"{mode}-{preset}-{dataset_name}-seed{seed}")


def read_config(folder: str) -> RunConfig | None:
    """The run's settings; None where a new run may start; an error for anything else."""
    path = files.join(folder, CONFIG_NAME)
    try:
        if files.exists(folder) and not files.is_folder(folder):
            raise UserError(f"{folder} is a file, not a run folder. Choose another --run_dir.")
        names = files.names_in(folder)
    except files.errors() as error:
        raise UserError(f"Cannot open {folder} ({reason(error)}). Check --run_dir.") from error
    if CONFIG_NAME in names:
        return RunConfig.from_json(files.read_json(path), path)
    if any(name not in _CLUTTER and not name.startswith(files.PARTIAL_PREFIX) for name in names):
        raise UserError(
            f"{folder} holds other files and is not a run (it has no {CONFIG_NAME}), so it is "
            "left alone. Choose another --run_dir."
        )
    return None


def write_config(folder: str, config: RunConfig) -> None:
    files.claim_folder(folder)
    files.write_json(files.join(folder, CONFIG_NAME), config.to_json())


def remember_as_latest(folder: str) -> None:
    with contextlib.suppress(UserError):  # A working folder may well be read-only.
        files.write_text(
            str(_LATEST), os.path.abspath(folder) if files.is_local(folder) else folder
        )


def latest() -> str:
    if _LATEST.is_file():
        folder = _LATEST.read_text(encoding="utf-8")
        if files.exists(files.join(folder, CONFIG_NAME)):
            return folder.removeprefix(os.getcwd() + os.sep)
    found = list(Path(RUNS_ROOT).glob(f"*/{CONFIG_NAME}"))
    if not found:
        raise UserError(
            f"There is no run under {RUNS_ROOT}/ yet. Train one with "
            "`python -m experiments.train --preset=tiny`, or pass --run_dir."
        )
    # Only training writes this file. Scoring touches the folder.
    return str(max(found, key=lambda path: path.stat().st_mtime).parent)
