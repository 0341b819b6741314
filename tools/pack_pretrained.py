"""Packs a framed run as the model of `capsules.load_pretrained()`.

Usage: python tools/pack_pretrained.py RUN FOLDER

It writes the model, the record of its run and the identities of its training images to a new
folder. Copy the three files to `capsules/assets/`.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from capsules import FramedCaps
from capsules.pretrained import MODEL_FILE
from experiments.runs.run import Run
from experiments.storage import files


def pack(run: Run, folder: Path) -> None:
    if (
        not isinstance(run.model, FramedCaps)
        or run.config.data is None
        or run.trained_images is None
    ):
        raise SystemExit(f"{run.folder} was not trained by this version with --preset=framed.")
    folder.mkdir(parents=True)
    path = folder / MODEL_FILE.name
    run.model.intake = run.config.intake
    run.model.save(path)  # Without its optimizer, which would triple the size.
    np.save(path.with_suffix(".npy"), run.trained_images)
    config = dataclasses.replace(
        run.config, data=dataclasses.replace(run.config.data, data_dir=None)
    )
    record = {"config": config.to_json(), "progress": dataclasses.asdict(run.progress)}
    files.write_json(str(path.with_suffix(".json")), record)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    pack(Run.open(arguments.run_dir), arguments.folder)
