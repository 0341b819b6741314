"""The benchmark's measurements. Each model runs in a process of its own, for its peak memory."""

import contextlib
import functools
import io
import itertools
import math
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.svm import SVC

import capsules
import data
from capsules.frequency import Axis, product_count
from experiments import files, probes, runtime, svm_eval, train
from experiments.classifiers import Classifier
from experiments.planning import Plan, plan_run
from experiments.step import distributed_batches, make_step, trainable_model
from experiments.trainer import Trainer

_WARM_UPS = 2
_MATRIX_SIDE = 2048
_ENCODED_IMAGES = 512
_CLASS_SIZE = 10

# In a worker process: the jobs that it can be asked to time.
_jobs: dict[str, Callable[[], object]] = {}


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def median_seconds(job: Callable[[], object], repeats: int) -> float:
    return statistics.median([seconds(job) for _ in range(_WARM_UPS + repeats)][_WARM_UPS:])


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def matrix_gigaflops(repeats: int) -> float:
    matrix = tf.random.stateless_normal([_MATRIX_SIDE] * 2, seed=[0, 0])
    square = tf.function(lambda x: x @ x, autograph=False)
    return 2 * _MATRIX_SIDE**3 / median_seconds(lambda: square(matrix)[0, 0].numpy(), repeats) / 1e9


def plan_for(arguments: Sequence[str], folder: str) -> Plan:
    """What `train` would do with these flags."""
    return plan_run(
        train.COMMAND.parse([*arguments, "--dataset=mnist_sample", f"--run_dir={folder}"])
    )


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


def _jobs_for(arguments: Sequence[str]) -> dict[str, Callable[[], object]]:
    with tempfile.TemporaryDirectory() as folder:
        plan = plan_for(arguments, folder)
    strategy = tf.distribute.get_strategy()
    model = trainable_model(plan.config, strategy)
    step = make_step(model, strategy, jit="--jit" in arguments)
    batch = next(distributed_batches(plan.config, plan.source.trained_on, strategy, 0))
    images = plan.config.preprocessing.apply(plan.source.test).read(slice(_ENCODED_IMAGES))
    return {
        "step": lambda: step(batch, False),
        "encode": lambda: model.encode(images, probes.batch_size_for(model)),
    }


def _prepare(arguments: Sequence[str]) -> None:
    _jobs.update(_jobs_for(arguments))


def _time(job: str) -> float:
    return seconds(_jobs[job])


@contextlib.contextmanager
def _worker() -> Iterator[Callable[..., Any]]:
    """Yields call(function, *arguments), which runs in one fresh process."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, runtime.start_tensorflow) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def plain_and_tuned(arguments: Sequence[str], repeats: int) -> dict[str, dict[str, float]]:
    """Times the two forms turn by turn, so that a change in the machine's pace hits both."""
    with _worker() as plain, _worker() as tuned:
        workers = {"plain": plain, "tuned": tuned}
        plain(_prepare, [*arguments, "--hparams_override=implementation=plain"])
        tuned(_prepare, arguments)
        results: dict[str, dict[str, float]] = {name: {} for name in workers}
        for job in ("step", "encode"):
            turns = [
                [call(_time, job) for call in workers.values()] for _ in range(_WARM_UPS + repeats)
            ]
            for name, median in zip(workers, np.median(turns[_WARM_UPS:], axis=0), strict=True):
                results[name][f"{job}_seconds"] = float(median)
        for name, call in workers.items():
            results[name]["images_per_second"] = _ENCODED_IMAGES / results[name].pop(
                "encode_seconds"
            )
            results[name]["peak_gigabytes"] = call(peak_gigabytes)
    return results


def step_seconds(arguments: Sequence[str], repeats: int) -> float:
    return median_seconds(_jobs_for(arguments)["step"], repeats)


def steps_in_turn(variants: Mapping[str, Sequence[str]], repeats: int) -> dict[str, float]:
    """The step under each list of flags. They take turns, so a change of pace hits them all."""
    steps = [_jobs_for(arguments)["step"] for arguments in variants.values()]
    turns = [[seconds(step) for step in steps] for _ in range(_WARM_UPS + repeats)]
    return dict(zip(variants, np.median(turns[_WARM_UPS:], axis=0).tolist(), strict=True))


def search_rates(repeats: int) -> dict[str, float]:
    """Images a second, for 40×40 digits, with the pretrained model's views and with one."""
    digits = data.load("mnist_sample").test.take(slice(_ENCODED_IMAGES))
    images = data.affine_digits(digits, seed=0).read(slice(None))
    searching = capsules.load_pretrained()
    upright = capsules.FramedCaps.from_config(searching.get_config() | {"search_views": 1})
    upright.build(images.shape)
    upright.set_weights(searching.get_weights())
    models = {f"{searching.hparams.search_views} views": searching, "the frame alone": upright}
    return {
        name: len(images) / median_seconds(functools.partial(model.encode, images), repeats)
        for name, model in models.items()
    }


def _train(arguments: Sequence[str], steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        plan = plan_for([*arguments, f"--max_steps={steps}"], "run")
        trainer = Trainer(plan, tf.distribute.get_strategy(), jit="--jit" in arguments)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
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


def real_run(arguments: Sequence[str], steps: int) -> dict[str, float]:
    """Trains as `train` does. The cost of a save is spread over the steps between two."""
    with _worker() as call:
        return call(_train, arguments, steps)


def _score_classes(classes: int) -> dict[str, float]:
    digits = data.load("mnist_sample").test.take(np.arange(classes) % 2000)
    images = data.affine_digits(digits, seed=0, passes=_CLASS_SIZE).read(slice(None))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.savez("classes.npz", images=images, labels=np.tile(np.arange(classes), _CLASS_SIZE))
        arguments = ["--pretrained", "--dataset=classes.npz", "--output=rows.json"]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            taken = seconds(lambda: svm_eval.COMMAND.run(arguments))
        accuracy = files.read_json("rows.json")[0]["accuracy"]
    return {"seconds": taken, "accuracy": accuracy, "peak_gigabytes": peak_gigabytes()}


def many_classes(classes: int) -> dict[str, float]:
    """All of `svm_eval --pretrained`, where a class is ten warps of one digit."""
    with _worker() as call:
        return call(_score_classes, classes)


def svm_against_svc(fit: tuple, scored: tuple) -> dict[str, dict[str, float]]:
    """Fit and prediction, once each, on (codes, labels)."""
    classes = int(fit[1].max()) + 1
    solvers = {
        "ours": lambda: (
            Classifier(gamma=0.1).fit(fit[0], fit[1], classes)(scored[0]).argmax(axis=1)
        ),
        "SVC": lambda: SVC(C=100, gamma=0.1).fit(*fit).predict(scored[0]),
    }
    results = {}
    for name, solve in solvers.items():
        started = time.perf_counter()
        accuracy = float(np.mean(solve() == scored[1]))
        results[name] = {"seconds": time.perf_counter() - started, "accuracy": accuracy}
    return results
