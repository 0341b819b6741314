"""The parts of the benchmark: what each one measures, and what it prints."""

import dataclasses
import os
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from experiments.cli.errors import UserError, note
from experiments.families.registry import FAMILIES
from experiments.runs.choices import RunChoice
from experiments.runs.code_cache import CodeCache
from experiments.runs.config import versions
from experiments.runs.images import open_images
from experiments.runs.run import Run
from experiments.scoring.protocols import Protocols, Sampling, can_transform
from experiments.speed import backends, loading, page, timings
from experiments.storage import outputs
from experiments.training.request import Request

Results = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """The fields are flags. With no `parts`, all are measured."""

    parts: Sequence[str]
    preset: str
    precision: str
    jit: bool
    repeats: int
    run_steps: int
    which: RunChoice
    train_size: int
    test_size: int
    classes: int
    files: int
    rows: int
    photos: int

    @property
    def watch(self) -> timings.Stopwatch:
        request = Request(preset=self.preset, precision=self.precision)
        return timings.Stopwatch(request, self.jit, self.repeats, self.photos)


def measure(benchmark: Benchmark, output: str | None) -> None:
    choices = vars(benchmark) | vars(benchmark.which)
    del choices["which"]
    run_dir = choices.pop("run_dir")
    job = outputs.Job("benchmark", [run_dir] if run_dir else [], choices)
    output = output and outputs.check_file(output, job, [".json"])
    hardware = f"{_hardware()}, {len(tf.config.list_physical_devices('GPU'))} GPUs"
    settings = {name: choices[name] for name in ("preset", "precision", "jit")}
    results: Results = {"hardware": hardware, **settings, **versions()}
    listed = ", ".join(f"{name}={value}" for name, value in settings.items())
    print(f"{hardware}; TensorFlow {results['tensorflow']}; {listed}")

    shared = {"step": _step, "backends": _backends, "run": _run, "scaling": _scaling}
    shared |= {"families": _families}
    shared |= {"svm": _svm, "classes": _classes, "loading": _loading, "page": _page}
    families = {family.benchmark_part[0]: family for family in FAMILIES if family.benchmark_part}
    for part in benchmark.parts or [*shared, *families]:
        try:
            if part in families:
                results[part] = families[part].benchmark(benchmark.watch)
            else:
                results[part] = shared[part](benchmark)
        except UserError as error:
            if benchmark.parts or part != "svm":
                raise
            note(f"The SVM was not measured, since it needs a run's codes. {error}")
        if output:
            outputs.write_json(output, job, results)


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def _step(benchmark: Benchmark) -> Results:
    forms = timings.plain_and_tuned(benchmark.watch)
    plain, tuned = forms["plain"], forms["tuned"]
    rate = timings.matrix_gigaflops(benchmark.watch)
    with tempfile.TemporaryDirectory() as folder:
        work = timings.step_gigaflops(benchmark.watch.plan(folder))
    print(
        f"Training step:  plain {plain['step_seconds']:.3f} s, "
        f"tuned {tuned['step_seconds']:.3f} s, "
        f"{plain['step_seconds'] / tuned['step_seconds']:.1f}× as fast\n"
        f"Encoding:       plain {plain['images_per_second']:.0f} images/s, "
        f"tuned {tuned['images_per_second']:.0f}, "
        f"{tuned['images_per_second'] / plain['images_per_second']:.1f}× as fast\n"
        f"Peak memory:    plain {plain['peak_gigabytes']:.1f} GB, "
        f"tuned {tuned['peak_gigabytes']:.1f} GB\n"
        f"Matrix product: {rate:.0f} GFLOP/s. The tuned step needs {work:.1f} GFLOP, and achieves "
        f"{work / tuned['step_seconds'] / rate:.0%} of that rate"
    )
    return forms | {"matrix_gigaflops": rate, "step_gigaflops": work}


def _backends(benchmark: Benchmark) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        config = benchmark.watch.plan(folder).config
    results = {}
    for name in backends.BACKENDS:
        if not backends.is_installed(name):
            note(f"{name} was not measured, since it is not installed.")
            continue
        settings = config.hparams | {"dtype": config.precision}
        plain, usual = [
            backends.time_step(name, settings | form, config.batch_size, benchmark.repeats)
            for form in ({"implementation": "plain"}, {})
        ]
        results[name] = usual | {"plain_step_seconds": plain["step_seconds"]}
        print(
            f"A step of fit under {name} {usual['version']}: {usual['step_seconds']:.3f} s, "
            f"and {plain['step_seconds']:.3f} s in the plain form"
        )
    return results


def _run(benchmark: Benchmark) -> Results:
    run = timings.real_run(benchmark.watch, benchmark.run_steps)
    print(
        f"A real run:     peak {run['peak_gigabytes']:.1f} GB. As shares of a step: waiting for "
        f"input {run['input_share']:.2%}, summaries {run['summary_share']:.2%}, "
        f"checkpoints {run['checkpoint_share']:.2%}"
    )
    return run


def _scaling(benchmark: Benchmark) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        batch = benchmark.watch.plan(folder).config.batch_size
    variants: dict[str, dict[str, Any]] = {
        "the preset": {},
        **{f"batch of {size}": {"batch_size": size} for size in (batch // 4, 2 * batch)},
        **{f"{28 + 2 * pad}×{28 + 2 * pad} images": {"pad": pad} for pad in (0, 10)},
        **{f"{n} latent capsules": {"hparams": {"num_latent_capsules": n}} for n in (8, 32)},
    }
    results = {}
    for name, changes in variants.items():
        results[name] = benchmark.watch.seconds(benchmark.watch.changed(**changes).jobs()["step"])
        print(f"Tuned step, {name + ':':20} {results[name]:.3f} s")
    return results


def _families(benchmark: Benchmark) -> Results:
    results = timings.every_family(benchmark.watch)
    for name, found in results.items():
        print(f"Step, {name + ':':22} {found['step_seconds']:.3f} s, {found['weights']:,} weights")
    return results


def _svm(benchmark: Benchmark) -> Results:
    (run,) = Run.chosen(benchmark.which)
    source, preprocessing = open_images(run)
    protocols = Protocols(
        source, preprocessing, Sampling(benchmark.train_size, benchmark.test_size)
    )
    task = protocols.task("affine" if can_transform(source, preprocessing) else "own")
    cache = CodeCache(run.model, run.path("cache"))
    splits = task.fit.split, task.scored.split
    if task.fit.split.labels is None or task.fit.split.labels.ndim > 1:
        raise UserError("SVC takes one label an image. Choose another --run_dir.")
    fit, scored = ((cache(s)["latent"].reshape(len(s), -1), s.labels) for s in splits)
    results = timings.svm_against_svc(fit, scored)
    ours, theirs = results["ours"], results["SVC"]
    print(
        f"SVM on {len(splits[0]):,} and {len(splits[1]):,} codes ({task.scored.name}): "
        f"SVC {theirs['seconds']:.1f} s and {theirs['accuracy']:.2%}, "
        f"ours {ours['seconds']:.1f} s and {ours['accuracy']:.2%}, "
        f"{theirs['seconds'] / ours['seconds']:.1f}× as fast"
    )
    return results | {"codes": f"{run.config.mode}, step {run.progress.step}, {task.scored.name}"}


def _classes(benchmark: Benchmark) -> Results:
    results = timings.many_classes(benchmark.classes)
    print(
        f"svm_eval on {benchmark.classes:,} classes of 10 images: {results['seconds']:.0f} s, "
        f"peak {results['peak_gigabytes']:.1f} GB, {results['accuracy']:.2%} right"
    )
    return results


def _page(benchmark: Benchmark) -> Results:
    found = page.measure(benchmark.which, benchmark.files, benchmark.repeats)
    opening = f", opens in {found['open_seconds']:.2f} s" if "open_seconds" in found else ""
    print(
        f"A page of {benchmark.files:,} images: {found['megabytes']:.1f} MB, "
        f"made in {found['command_seconds']:.0f} s{opening}"
    )
    return found


def _loading(benchmark: Benchmark) -> Results:
    results = {}
    for kind, smaller in (("files", benchmark.files), ("rows", benchmark.rows)):
        for count in (smaller, 10 * smaller):
            results[f"{count} {kind}"] = found = loading.measure(kind, count)
            print(
                f"Loading {f'{count:,} {kind}:':16} {found['seconds']:.1f} s, "
                f"{1e6 * found['seconds'] / count:.0f} µs each, "
                f"{found['added_gigabytes']:.2f} GB more memory at the peak"
            )
    return results
