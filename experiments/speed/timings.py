"""The benchmark's measurements. A model runs in a process of its own for its peak memory."""

import contextlib
import dataclasses
import functools
import gc
import io
import itertools
import math
import multiprocessing
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.svm import SVC

import data
from capsules.base import ImageModel
from capsules.tuned.frequency import Axis, product_count
from experiments.cli import runtime
from experiments.families.registry import FAMILIES
from experiments.probing.streaming import batch_size_for
from experiments.reporting.scores import Scoring, report_scores
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.scoring.classifiers import Classifier
from experiments.speed import photos
from experiments.speed.memory import peak_gigabytes
from experiments.training.planning import Plan, plan_run
from experiments.training.request import Request
from experiments.training.step import distributed_batches, make_step, trainable_model
from experiments.training.trainer import Trainer

Job = Callable[[], object]

_WARM_UPS = 2
_MATRIX_SIDE = 2048
_ENCODED_IMAGES = 512
_CLASS_SIZE = 10
_PHOTOS_FOR_A_STEP = 40

# In a worker process: the jobs that it can be asked to do.
_jobs: dict[str, Job] = {}


@dataclasses.dataclass(frozen=True)
class Stopwatch:
    """Times the model that `request` describes, on the bundled sample."""

    request: Request
    jit: bool
    repeats: int
    photos: int = 2400

    def changed(self, **changes: Any) -> "Stopwatch":
        return dataclasses.replace(self, request=dataclasses.replace(self.request, **changes))

    def plan(self, folder: str) -> Plan:
        return plan_run(dataclasses.replace(self.request, dataset="mnist_sample", run_dir=folder))

    def in_turn(self, jobs: Mapping[str, Job]) -> dict[str, float]:
        """Medians after warm-up. The jobs take turns, so a change of pace hits them all."""
        turns = [list(map(once, jobs.values())) for _ in range(_WARM_UPS + self.repeats)]
        return dict(zip(jobs, np.median(turns[_WARM_UPS:], axis=0).tolist(), strict=True))

    def seconds(self, job: Job) -> float:
        return self.in_turn({"": job})[""]

    def steps(self, mode: str, variants: Mapping[str, dict[str, Any]]) -> dict[str, float]:
        watches = {name: self.changed(mode=mode, hparams=each) for name, each in variants.items()}
        return self.in_turn({name: watch.jobs()["step"] for name, watch in watches.items()})

    def step_on(
        self, mode: str, side: int, batch_size: int, hparams: dict[str, Any]
    ) -> dict[str, float]:
        """With the mode's default preset, on colour images, in a new process."""
        fields = {"image_size": (side, side), "batch_size": batch_size, "hparams": hparams}
        with worker() as call:
            return call(_step_on_photos, self.changed(mode=mode, preset=None, **fields))

    def files_to_codes(self, mode: str, hparams: dict[str, Any], times: int) -> dict[str, float]:
        """Once, with the mode's default preset, in a new process whose start is timed too."""
        request, count, peaks = Request(mode=mode, hparams=hparams), times * self.photos, []
        with tempfile.TemporaryDirectory() as folder, worker() as call:
            photos.write(Path(folder), count)
            seconds = once(lambda: peaks.append(call(_files_to_codes, request, folder)))
        return {"images": count, "seconds": seconds, "peak_gigabytes": peaks[0]}

    def jobs(self) -> dict[str, Job]:
        with tempfile.TemporaryDirectory() as folder:
            plan = self.plan(folder)
        model, step = _model_and_step(plan, self.jit)
        images = plan.config.preprocessing.apply(plan.source.test).read(slice(_ENCODED_IMAGES))
        return {
            "step": step,
            "encode": lambda: model.encode(images, batch_size_for(model, images.shape[1:])),
        }


def _model_and_step(plan: Plan, jit: bool) -> tuple[ImageModel, Job]:
    """The step is on the run's first batch, every time."""
    strategy = tf.distribute.get_strategy()
    model = trainable_model(plan.config, strategy)
    step = make_step(model, strategy, jit)
    batch = next(distributed_batches(plan.config, model, plan.source.trained_on, strategy, 0))
    return model, lambda: step(batch, False)


def every_family(watch: Stopwatch) -> dict[str, dict[str, Any]]:
    """Each mode's step on 32 digits of 40×40, with its `small` preset or else its last."""
    results = {}
    for family in FAMILIES:
        for mode, recipe in family.modes.items():
            preset = "small" if "small" in recipe.presets else list(recipe.presets)[-1]
            changes = {"mode": mode, "preset": preset, "batch_size": 32, "pad": 6}
            with tempfile.TemporaryDirectory() as folder:
                model, step = _model_and_step(watch.changed(**changes).plan(folder), watch.jit)
            found = {"step_seconds": watch.seconds(step), "weights": model.count_params()}
            results[f"{mode}, {preset}"] = found
    return results


def once(job: Job) -> float:
    return timeit.timeit(job, setup=gc.enable, number=1)


def matrix_gigaflops(watch: Stopwatch) -> float:
    matrix = tf.random.stateless_normal([_MATRIX_SIDE] * 2, seed=[0, 0])
    square = tf.function(lambda x: x @ x, autograph=False)
    return 2 * _MATRIX_SIDE**3 / watch.seconds(lambda: square(matrix)[0, 0].numpy()) / 1e9


def step_gigaflops(plan: Plan) -> float:
    """The matrix products that the tuned step cannot do without, forward and backward."""
    h, shape = plan.config.hparams, plan.config.preprocessing.input_shape
    side = shape[0] - h["conv_kernel_size"] + 1
    axis = Axis(side, h["prime_kernel_size"], h["prime_stride"])
    filters = h["num_prime_capsules"] * h["num_prime_atoms"]
    code = h["num_latent_capsules"] * h["num_latent_atoms"]
    conv = side**2 * h["conv_kernel_size"] ** 2 * shape[2] * h["conv_channels"]
    primary = product_count(axis, axis) * axis.stride**2 * h["conv_channels"] * filters
    routing = (2 * h["routing"] - 1) * axis.outputs**2 * filters * code
    decoder = sum(map(math.prod, itertools.pairwise([code, *h["decoder_units"], math.prod(shape)])))
    # The images themselves need no gradient.
    return 2 * plan.config.batch_size * (2 * conv + 3 * (primary + routing + decoder)) / 1e9


@contextlib.contextmanager
def worker() -> Iterator[Callable[..., Any]]:
    """Yields call(function, *arguments), which runs in one fresh process."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, runtime.start_tensorflow) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@contextlib.contextmanager
def quietly_elsewhere() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


def _prepare(watch: Stopwatch) -> None:
    _jobs.update(watch.jobs())


def _do(job: str) -> None:
    _jobs[job]()


def plain_and_tuned(watch: Stopwatch) -> dict[str, dict[str, float]]:
    with worker() as plain, worker() as tuned:
        workers = {"plain": plain, "tuned": tuned}
        plain(_prepare, watch.changed(hparams={"implementation": "plain"}))
        tuned(_prepare, watch)
        step, encode = (
            watch.in_turn(
                {form: functools.partial(call, _do, job) for form, call in workers.items()}
            )
            for job in ("step", "encode")
        )
        return {
            form: {
                "step_seconds": step[form],
                "images_per_second": _ENCODED_IMAGES / encode[form],
                "peak_gigabytes": call(peak_gigabytes),
            }
            for form, call in workers.items()
        }


def _train(watch: Stopwatch, steps: int) -> dict[str, float]:
    with quietly_elsewhere():
        plan = watch.changed(max_steps=steps).plan("run")
        trainer = Trainer(plan, tf.distribute.get_strategy(), watch.jit)
        trainer.run()
    step = statistics.median(trainer.durations)
    spent, period = trainer.seconds, plan.config.save_step
    saves = math.ceil(steps / period)
    return {
        "input_share": spent["input"] / steps / step,
        "summary_share": (spent["curves"] / steps + spent["pictures"] / saves / period) / step,
        "checkpoint_share": spent["checkpoints"] / saves / period / step,
        "peak_gigabytes": peak_gigabytes(),
    }


def _step_on_photos(watch: Stopwatch) -> dict[str, float]:
    with quietly_elsewhere():
        Path("photos").mkdir()
        photos.write(Path("photos"), _PHOTOS_FOR_A_STEP)
        model, step = _model_and_step(
            plan_run(dataclasses.replace(watch.request, dataset="photos")), watch.jit
        )
        found = {"step_seconds": watch.seconds(step), "weights": model.count_params()}
    return found | {"peak_gigabytes": peak_gigabytes()}


def _files_to_codes(request: Request, folder: str) -> float:
    with quietly_elsewhere():
        photos.train_and_encode(request, folder)
    return peak_gigabytes()


def real_run(watch: Stopwatch, steps: int) -> dict[str, float]:
    """Trains as `train` does. The cost of a save is spread over the steps between two."""
    with worker() as call:
        return call(_train, watch, steps)


def _timed_accuracy(score: Callable[[], float]) -> dict[str, float]:
    found: list[float] = []
    return {"seconds": once(lambda: found.append(score())), "accuracy": float(found[0])}


def _score_classes(classes: int) -> dict[str, float]:
    digits = data.load("mnist_sample").test.take(np.arange(classes) % 2000)
    images = data.affine_digits(digits, seed=0, passes=_CLASS_SIZE).read(slice(None))
    with quietly_elsewhere():
        np.savez("classes.npz", images=images, labels=np.tile(np.arange(classes), _CLASS_SIZE))
        choices = RunChoice(pretrained=True), ImageChoice("classes.npz"), Scoring()
        results = _timed_accuracy(lambda: report_scores(*choices)[0]["accuracy"])
    return results | {"peak_gigabytes": peak_gigabytes()}


def many_classes(classes: int) -> dict[str, float]:
    """All of `svm_eval --pretrained`, where a class is ten warps of one digit."""
    with worker() as call:
        return call(_score_classes, classes)


def svm_against_svc(fit: tuple, scored: tuple) -> dict[str, dict[str, float]]:
    """Fit and prediction, once each, on (codes, labels)."""

    def ours() -> float:
        score = Classifier(gamma=0.1).fit(fit[0], fit[1], int(fit[1].max()) + 1)
        return np.mean(score(scored[0]).argmax(axis=1) == scored[1])

    def theirs() -> float:
        return SVC(C=100, gamma=0.1).fit(*fit).score(*scored)

    return {"ours": _timed_accuracy(ours), "SVC": _timed_accuracy(theirs)}
