"""Remembers a model's codes of a set of images."""

import contextlib
import hashlib
import io
import json
import re
import zipfile

import numpy as np
import tensorflow as tf

import data
from capsules.base import ImageModel
from capsules.outputs import Role
from experiments.cli.errors import UserError
from experiments.probing import streaming
from experiments.probing.streaming import Outputs
from experiments.storage import files

_CACHE_BYTES = 2 * 2**30
_CACHE_NAME = re.compile(r"[0-9a-f]{24}\.npz")


class CodeCache:
    """Codes on disk, under a digest of the model's settings and weights and of the images."""

    def __init__(self, model: ImageModel, folder: str) -> None:
        self._model, self._folder = model, folder
        self._digest = hashlib.sha256(json.dumps(vars(model.hparams), sort_keys=True).encode())
        self._digest.update(model.weights_digest().encode())

    def __call__(self, split: data.Split) -> Outputs:
        digest = self._digest.copy()
        digest.update(split.fingerprint.encode())
        path = files.join(self._folder, f"{digest.hexdigest()[:24]}.npz")
        with contextlib.suppress(zipfile.BadZipFile, EOFError, ValueError, *files.errors()):
            return dict(np.load(io.BytesIO(files.read_bytes(path))))
        names = self._model.names_of(Role.CODE, Role.SCORES)
        names += ["error"] * ("reconstruction" in self._model.activation_names)
        outputs = streaming.encode(self._model, split, names)
        # Scoring goes on if the run is read-only or the disk is full.
        with contextlib.suppress(UserError, *files.errors()):
            self._make_room()
            with files.writing(path) as draft:
                np.savez(draft, allow_pickle=False, **outputs)
        return outputs

    def _make_room(self) -> None:
        names = filter(_CACHE_NAME.fullmatch, files.names_in(self._folder))
        paths = [files.join(self._folder, name) for name in names]
        stats = {path: tf.io.gfile.stat(path) for path in paths}
        total = 0
        for path in sorted(paths, key=lambda path: -stats[path].mtime_nsec):
            total += stats[path].length
            if total > _CACHE_BYTES:
                files.remove(path)
