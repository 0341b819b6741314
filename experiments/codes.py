"""Streams a data set through a model, and remembers the codes."""

import contextlib
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Callable, Sequence

import numpy as np
from tqdm import tqdm

import data
from capsules.base import ImageModel
from experiments import files, probes
from experiments.errors import UserError
from experiments.probes import Outputs

_CACHED = ("latent", "mask", "support", "scores", "reconstruction")
_CACHE_BYTES = 2 * 2**30
_CACHE_NAME = re.compile(r"[0-9a-f]{24}\.npz")


def encode(
    model: ImageModel,
    split: data.Split,
    names: Sequence[str],
    allocate: Callable[[str, tuple], np.ndarray] = lambda _, shape: np.empty(shape, np.float32),
) -> Outputs:
    """The named activations of every image. `reconstruction` becomes its squared `error` [N]."""
    results: Outputs = {}
    batch_size = probes.batch_size_for(model)
    with tqdm(total=len(split), desc="encoding", unit="image", leave=False, disable=None) as bar:
        for start in range(0, len(split), batch_size):
            for positions, images in split.by_size(slice(start, start + batch_size)):
                outputs = model.activations(images, names, batch_size)
                if (drawn := outputs.pop("reconstruction", None)) is not None:
                    outputs["error"] = np.square(drawn - images).sum((1, 2, 3))
                for name, value in outputs.items():
                    if name not in results:
                        results[name] = allocate(name, (len(split), *value.shape[1:]))
                    results[name][positions] = value
                bar.update(len(images))
    return results


class CodeCache:
    """Codes on disk, under a digest of the model's settings and weights and of the images."""

    def __init__(self, model: ImageModel, folder: str) -> None:
        self._model, self._folder = model, folder
        self._digest = hashlib.sha256(json.dumps(vars(model.hparams), sort_keys=True).encode())
        for weight in model.weights:
            self._digest.update(weight.numpy().tobytes())

    def __call__(self, split: data.Split) -> Outputs:
        digest = self._digest.copy()
        digest.update(split.fingerprint.encode())
        path = files.join(self._folder, f"{digest.hexdigest()[:24]}.npz")
        with contextlib.suppress(zipfile.BadZipFile, EOFError, ValueError, *files.FILE_ERRORS):
            return dict(np.load(io.BytesIO(files.read_bytes(path))))
        names = [name for name in _CACHED if name in self._model.activation_names]
        outputs = encode(self._model, split, names)
        # Scoring goes on if the run is read-only or the disk is full.
        with contextlib.suppress(UserError, *files.FILE_ERRORS):
            self._make_room()
            with files.writing(path) as draft:
                np.savez(draft, allow_pickle=False, **outputs)
        return outputs

    def _make_room(self) -> None:
        names = filter(_CACHE_NAME.fullmatch, files.names_in(self._folder))
        paths = [files.join(self._folder, name) for name in names]
        stats = {path: files.gfile.stat(path) for path in paths}
        total = 0
        for path in sorted(paths, key=lambda path: -stats[path].mtime_nsec):
            total += stats[path].length
            if total > _CACHE_BYTES:
                files.remove(path)
