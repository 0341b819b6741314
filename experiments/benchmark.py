"""Measures the speed and the memory of the tuned code beside the plain form.

Run it on an idle machine. Times are medians after warm-up. At the paper's size the plain
form needs about 7 GB, and scikit-learn's SVC ten minutes or more.
"""

import os
import platform
import tempfile
from pathlib import Path
from typing import Any

from absl import flags

from experiments.command import Command, Flags, chosen, note
from experiments.errors import UserError
from experiments.modes import PRESETS

PARTS = ("step", "run", "scaling", "svm", "classes", "group", "search")
Results = dict[str, Any]

COMMAND = Command("benchmark", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_flag(
    flags.DEFINE_multi_string,
    "parts",
    None,
    "One or more, with commas. step: training and encoding, plain and tuned. run: memory and "
    "overheads of real training. scaling: cost by size. svm: on the codes of a run. "
    "classes: svm_eval on many classes of 10 images. "
    "group: the step of --mode=group, in each of its forms. search: the pretrained model's "
    "encoding, with and without its pose search. By default all.",
)
_SIZES = [name for name, preset in PRESETS.items() if preset.model is None]
_flag(flags.DEFINE_enum, "preset", "paper", _SIZES, "The size of the model.")
COMMAND.precision_flags()
_count("repeats", 7, "Timed turns after the warm-up.")
_count("run_steps", 50, "The length of the real run.")
COMMAND.run_flags()
_count("train_size", 60_000, "Codes to fit the SVM on.", least=2)
_count("test_size", 10_000, "Codes to predict.")
_count("classes", 1000, "How many the part of that name scores.", least=2)
_flag(flags.DEFINE_string, "output", None, "Also write the figures to this JSON file.")


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def _step(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings

    forms = timings.plain_and_tuned(arguments, flags.repeats)
    plain, tuned = forms["plain"], forms["tuned"]
    rate = timings.matrix_gigaflops(flags.repeats)
    with tempfile.TemporaryDirectory() as folder:
        work = timings.step_gigaflops(timings.plan_for(arguments, folder))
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


def _run(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings

    run = timings.real_run(arguments, flags.run_steps)
    print(
        f"A real run:     peak {run['peak_gigabytes']:.1f} GB. As shares of a step: waiting for "
        f"input {run['input_share']:.2%}, summaries {run['summary_share']:.2%}, "
        f"checkpoints {run['checkpoint_share']:.2%}"
    )
    return run


def _scaling(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings

    batch = PRESETS[flags.preset].batch_size
    variants = {
        "the preset": [],
        **{f"batch of {size}": [f"--batch_size={size}"] for size in (batch // 4, 2 * batch)},
        **{f"{28 + 2 * pad}×{28 + 2 * pad} images": [f"--pad={pad}"] for pad in (0, 10)},
        **{
            f"{n} latent capsules": [f"--hparams_override=num_latent_capsules={n}"] for n in (8, 32)
        },
    }
    results = {}
    for name, extra in variants.items():
        results[name] = timings.step_seconds([*arguments, *extra], flags.repeats)
        print(f"Tuned step, {name + ':':20} {results[name]:.3f} s")
    return results


def _svm(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings
    from experiments.codes import CodeCache
    from experiments.protocols import Protocols, can_transform
    from experiments.runs import Run

    (run,) = Run.from_flags(flags)
    source, preprocessing = run.load_data()
    protocols = Protocols(
        source, preprocessing, train_size=flags.train_size, test_size=flags.test_size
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


def _classes(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings

    results = timings.many_classes(flags.classes)
    print(
        f"svm_eval on {flags.classes:,} classes of 10 images: {results['seconds']:.0f} s, "
        f"peak {results['peak_gigabytes']:.1f} GB, {results['accuracy']:.2%} right"
    )
    return results


def _group(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings

    forms = {
        "tuned": "",
        "plain routing": "implementation=plain",
        "3×3 harmonic kernels": "conv_kernel_size=3",
        "3×3 spline kernels": "conv_kernel_size=3,kernel_form=spline",
    }
    variants = {
        name: [*arguments, "--mode=group", f"--hparams_override={settings}"]
        for name, settings in forms.items()
    }
    results = timings.steps_in_turn(variants, flags.repeats)
    for name, seconds in results.items():
        print(f"Group step, {name + ':':22} {seconds:.3f} s")
    return results


def _search(flags: Flags, arguments: list[str]) -> Results:
    from experiments import timings

    rates = timings.search_rates(flags.repeats)
    for views, rate in rates.items():
        print(f"Framed encoding, {views + ':':17} {rate:.0f} images/s")
    return rates


@COMMAND.main
def main(flags: Flags) -> None:
    import tensorflow as tf

    from experiments import outputs
    from experiments.config import versions

    parts = chosen(flags, "parts", PARTS)
    choices = {name: flags[name].value for name in flags if name not in ("output", "run_dir")}
    job = outputs.Job("benchmark", [flags.run_dir] if flags.run_dir else [], choices)
    output = flags.output and outputs.check_file(flags.output, job, [".json"])
    arguments = [
        f"--preset={flags.preset}",
        f"--precision={flags.precision}",
        *["--jit"] * flags.jit,
    ]
    gpus = len(tf.config.list_physical_devices("GPU"))
    results: Results = {"hardware": f"{_hardware()}, {gpus} GPUs", "flags": arguments, **versions()}
    print(f"{results['hardware']}; TensorFlow {results['tensorflow']}; {' '.join(arguments)}")
    measures = {"step": _step, "run": _run, "scaling": _scaling, "svm": _svm}
    measures |= {"classes": _classes, "group": _group, "search": _search}
    for part in parts or PARTS:
        try:
            results[part] = measures[part](flags, arguments)
        except UserError as error:
            if parts or part != "svm":
                raise
            note(f"The SVM was not measured, since it needs a run's codes. {error}")
        if output:
            outputs.write_json(output, job, results)


if __name__ == "__main__":
    COMMAND.run()
