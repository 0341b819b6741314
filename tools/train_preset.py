"""Trains a preset of the paper's model on MNIST under any Keras backend, and scores its codes.

    KERAS_BACKEND=jax python -m tools.train_preset FOLDER --mode=sparse --preset=paper

It is for an accelerator that TensorFlow cannot use. The batches, the protocols and the SVM are
those of the commands, but the warped digits are always generated. A new FOLDER gets `model.keras`,
`curve.json`, and `rows.json` as from `svm_eval`. Unlike `train`, it cannot resume.
"""

import argparse
import collections
import dataclasses
import importlib
import json
import math
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np

import capsules
import data
from experiments.families.settings import hparams_for_run
from experiments.families.sparse import Sparse
from experiments.probing import streaming
from experiments.scoring.classifiers import Classifier
from experiments.scoring.protocols import MNIST_PROTOCOLS, Protocols, Task
from experiments.scoring.result import OWN_DETAILS, Result, Row, fitted_details

_CLASSES = 10
_LOGGED_EVERY = 500
_STEPS_AT_ONCE = 50  # The steps between boosts, which an accelerator can take without Python.


def _ahead(batches: Iterator[dict]) -> Iterator[dict]:
    """The same batches, made while the accelerator works."""
    maker = ThreadPoolExecutor(1)
    queue = collections.deque(maker.submit(next, batches) for _ in range(_STEPS_AT_ONCE))
    while True:
        queue.append(maker.submit(next, batches))
        yield queue.popleft().result()


def _svm_scores(svm: Classifier, fit: np.ndarray, labels: Any, scored: np.ndarray) -> np.ndarray:
    return svm.fit(fit.reshape(len(fit), -1), labels, _CLASSES)(scored.reshape(len(scored), -1))


class Scoring:
    """Encodes the images at once, and fits the SVMs in other processes while training goes on."""

    def __init__(self, model: capsules.SparseCaps, provenance: Row) -> None:
        self._model, self._provenance = model, provenance
        self._pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
        self._images: dict[str, np.ndarray] = {}
        self._pending: list[tuple[Task, Future, Row]] = []
        self.rows: list[Row] = []

    def _outputs(self, split: data.Split, names: list[str]) -> streaming.Outputs:
        if split.fingerprint not in self._images:  # Warping them is slower than encoding.
            self._images[split.fingerprint] = np.concatenate(list(split.batches(2048)))
        return streaming.activations(self._model, self._images[split.fingerprint], names)

    def start(self, task: Task, step: int, seconds: float) -> None:
        """At step 0, it is the untrained control."""
        svm = Classifier(gamma=Sparse().svm_gamma(self._model) if step else "scale")
        fit = self._outputs(task.fit.split, ["latent"])["latent"]
        draws = step > 0 and self._model.can_decode
        scored = self._outputs(task.scored.split, ["latent", "scores", *["error"] * draws])
        run = self._provenance | {"step": step, "training_seconds": round(seconds)}
        details = fitted_details(task, "latent" if step else "untrained", svm, scored.get("error"))
        scores = self._pool.submit(_svm_scores, svm, fit, task.fit.split.labels, scored["latent"])
        self._pending.append((task, scores, details | run))
        if step and self._model.can_classify:
            self.rows.append(Result(task, scored["scores"], OWN_DETAILS | run).row())

    def collect(self, path: Path, wait: bool) -> None:
        """Writes each row as its SVM ends."""
        while self._pending and (wait or self._pending[0][1].done()):
            task, scores, details = self._pending.pop(0)
            self.rows.append(Result(task, scores.result(), details).row())
            path.write_text(json.dumps(self.rows, indent=2))


def train(flags: argparse.Namespace) -> None:
    mode, names = Sparse.modes[flags.mode], flags.protocol.split(",")
    if flags.preset not in mode.presets:
        raise SystemExit(f"--mode={flags.mode} has no --preset={flags.preset}.")
    if not set(names) <= set(MNIST_PROTOCOLS):
        raise SystemExit(f"--protocol takes some of {','.join(MNIST_PROTOCOLS)}.")
    if any(flags.folder.glob("*")):
        raise SystemExit(f"{flags.folder} is not empty. Choose another folder.")
    preset = mode.presets[flags.preset]
    steps, batch_size = flags.steps or preset.max_steps, flags.batch_size or preset.batch_size
    every = flags.score_every or steps
    epoch_steps = math.gcd(_LOGGED_EVERY, steps, every)
    if epoch_steps % _STEPS_AT_ONCE:
        raise SystemExit(f"--steps and --score_every must be multiples of {_STEPS_AT_ONCE}.")
    source = data.load(flags.dataset, flags.data_dir, validate=flags.validate, seed=flags.seed)
    preprocessing = data.Preprocessing.for_source(source)
    settings = hparams_for_run(
        Sparse(), flags.mode, flags.preset, flags.settings, steps, source, preprocessing
    )
    protocols = Protocols(source, preprocessing, allow_real=False)
    tasks = [protocols.task(name) for name in names]
    flags.folder.mkdir(parents=True, exist_ok=True)

    keras.utils.set_random_seed(flags.seed)
    model = capsules.SparseCaps(**settings)
    model.build((None, *preprocessing.input_shape))
    model.compile(steps_per_execution=_STEPS_AT_ONCE)
    backend = importlib.import_module(keras.backend.backend())
    run = {"mode": flags.mode, "preset": flags.preset, "seed": flags.seed}
    provenance = run | {
        "run": flags.folder.name,
        "backend": f"{backend.__name__} {backend.__version__}",
        "trained_on": source.description,
        "notes": list(source.notes),
        "run_settings": run
        | {"batch_size": batch_size, "validate": flags.validate}
        | dataclasses.asdict(model.hparams),
    }
    scoring, curve = Scoring(model, provenance), []
    if flags.untrained:
        for task in tasks:
            scoring.start(task, 0, 0)
    began = time.monotonic()

    def after_epoch(epoch: int, logs: dict[str, float]) -> None:
        step = (epoch + 1) * epoch_steps
        if not math.isfinite(logs["loss"]):
            raise SystemExit(f"The loss is not finite by step {step}. Lower learning_rate.")
        mask = model.sparse_mask
        state = {name: getattr(mask, name).numpy().tolist() for name in ("frequency", "boost")}
        curve.append({"step": step, "seconds": time.monotonic() - began, **logs, **state})
        (flags.folder / "curve.json").write_text(json.dumps(curve))
        print(f"step {step}: loss {logs['loss']:.3f}", flush=True)
        if step % every == 0 and step < steps:
            scoring.start(tasks[0], step, curve[-1]["seconds"])
        scoring.collect(flags.folder / "rows.json", wait=False)

    stream = data.training_arrays(
        source.train, preprocessing, batch_size=batch_size, seed=flags.seed
    )
    model.fit(
        _ahead(stream),
        epochs=steps // epoch_steps,
        steps_per_epoch=epoch_steps,
        shuffle=False,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)],
    )
    model.intake = capsules.Intake.like(preprocessing, backdrop=source.reading.ground)
    model.save(flags.folder / "model.keras")
    for task in tasks:
        scoring.start(task, steps, curve[-1]["seconds"])
    scoring.collect(flags.folder / "rows.json", wait=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mode", choices=Sparse.modes, default="sparse")
    parser.add_argument("--preset", choices=Sparse().presets, default="paper")
    parser.add_argument("--dataset", choices=("mnist", "mnist_sample"), default="mnist")
    parser.add_argument("--data_dir")
    parser.add_argument("--validate", action="store_true", help="Score held-out training digits.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="By default the preset's.")
    parser.add_argument("--batch_size", type=int, help="By default the preset's.")
    parser.add_argument("--settings", type=json.loads, default={}, help="Of SparseCaps, as JSON.")
    parser.add_argument("--protocol", default="paper,mnist", help="To score at the end.")
    parser.add_argument("--score_every", type=int, help="Steps between scores under the first.")
    parser.add_argument("--untrained", action="store_true", help="Score the starting weights too.")
    train(parser.parse_args())
