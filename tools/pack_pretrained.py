"""Packs a run as one of the models of `capsules.load_pretrained`.

Usage: python tools/pack_pretrained.py RUN FOLDER [--name=sparse] [--half]

It writes the model, the record of its run, the identities of its training images and the history
of its boosting to a new folder. Copy the files to `capsules/assets/`.
"""

import argparse
import dataclasses
import io
import zipfile
from pathlib import Path

import h5py
import numpy as np

from capsules import FramedCaps, SparseCaps, pretrained
from experiments.runs.run import Run
from experiments.storage import files

_KINDS = {"framed": FramedCaps, "sparse": SparseCaps}
_WEIGHTS = "model.weights.h5"
_LEAST_HALVED = 10_000  # Smaller arrays, such as biases and boosts, would save nothing.


def pack(run: Run, folder: Path, name: str = pretrained.DIGIT_READER, half: bool = False) -> None:
    kind = _KINDS[name]
    is_suited = type(run.model) is kind and run.config.mode == "sparse"
    if not is_suited or run.config.data is None or run.trained_images is None:
        raise SystemExit(f"--name={name} needs a sparse {kind.__name__} that this version trained.")
    folder.mkdir(parents=True)
    path = folder / pretrained.MODEL_FILES[name].name
    run.model.intake = run.config.intake
    run.model.save(path)  # Without its optimizer, which would triple the size.
    if half:
        _halve(path)
    np.save(path.with_suffix(".npy"), run.trained_images)
    history = {
        tag: np.array(list(curve.items()), "float32")  # [points, (step, value)]
        for tag, curve in run.curves().items()
        if tag.startswith(("win_frequency", "boost"))
    }
    np.savez_compressed(path.with_suffix(".npz"), allow_pickle=False, **history)
    config = dataclasses.replace(
        run.config, data=dataclasses.replace(run.config.data, data_dir=None)
    )
    record = {"config": config.to_json(), "progress": dataclasses.asdict(run.progress)}
    files.write_json(str(path.with_suffix(".json")), record)


def _halve(path: Path) -> None:
    """Stores the large weights as float16. Keras casts them back as it loads them."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    halved = io.BytesIO()
    with h5py.File(io.BytesIO(members[_WEIGHTS])) as old, h5py.File(halved, "w") as new:

        def copy(name: str, item: h5py.HLObject) -> None:
            if isinstance(item, h5py.Group):
                new.create_group(name)
            else:
                new[name] = item[()].astype("float16") if item.size >= _LEAST_HALVED else item[()]
            new[name].attrs.update(item.attrs)

        old.visititems(copy)
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (members | {_WEIGHTS: halved.getvalue()}).items():
            archive.writestr(name, contents)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--name", choices=_KINDS, default=pretrained.DIGIT_READER)
    parser.add_argument("--half", action="store_true", help="Store the weights in half precision.")
    arguments = parser.parse_args()
    pack(Run.open(arguments.run_dir), arguments.folder, arguments.name, arguments.half)
