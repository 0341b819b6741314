"""Trains and measures the variants of a study, and sets them side by side."""

import dataclasses
from collections.abc import Sequence

import data
from experiments.cli.errors import UserError
from experiments.reporting.tables import Table, aligned, differences
from experiments.research.layer_measures import measure_layers
from experiments.research.series import Series
from experiments.research.variants import FAITHFUL_TINY, STUDIES, Variant
from experiments.runs.folders import RUNS_ROOT
from experiments.runs.images import open_images
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier
from experiments.scoring.evaluation import Evaluator, Row
from experiments.scoring.protocols import Protocols, Sampling
from experiments.storage import files, outputs
from experiments.training.trainer import trained

_PROTOCOLS = ("mnist", "affine")
_LAYER_COLUMNS = {
    "Routing entropy": ("routing_entropy", "{:.2f}"),
    "Dead": ("dead_capsules", "{}"),
    "Least wins": ("least_wins", "{:.2%}"),
    "Gradient": ("gradient_norm", "{:.2g}"),
}
_SHOWN = {"depth": ("Routing entropy", "Dead", "Gradient"), "band": ("Dead", "Least wins")}


def compare(series: Series, studies: Sequence[str]) -> None:
    folder = files.normalise(series.output or files.join(RUNS_ROOT, f"study-{series.preset}"))
    # More seeds or steps are the same job: the runs keep every row that they have had.
    job = outputs.Job("study", choices={"preset": series.preset, "dataset": series.dataset})
    paths = {
        name: outputs.check_file(files.join(folder, f"{name}.json"), job, [".json"])
        for name in studies
    }
    seeds, tables = series.seeds, []
    for name, path in paths.items():
        rows = [_row(variant, seed, folder, series) for variant in STUDIES[name] for seed in seeds]
        outputs.write_json(path, job, rows)
        settings = differences({row["variant"]: row for row in rows[:: len(seeds)]})
        tables.append(f"{path}:\n{aligned(table(name, rows))}{settings}")
    print("", *tables, sep="\n\n")
    print("\nAccuracy is in per cent, and affine is on generated affine MNIST.")


def _row(variant: Variant, seed: int, folder: str, series: Series) -> Row:
    request = dataclasses.replace(
        series.request(variant.mode, seed),
        hparams=(FAITHFUL_TINY if series.preset == "tiny" else {}) | variant.hparams,
        save_step=series.max_steps and max(1, series.max_steps // 3),
        run_dir=files.join(folder, f"{variant.folder}-seed{seed}"),
    )
    run = trained(request)
    if run.progress.step != series.max_steps:
        raise UserError(
            f"{run.folder} is at step {run.progress.step}, past --max_steps={series.max_steps}. "
            "Raise that, or choose another --output."
        )
    name = f"{variant.features}-{series.train_size}-{series.test_size}-step-{run.progress.step}"
    path = run.path("evaluation", f"study-{name}.json")
    if not files.exists(path) or "chance" not in files.read_json(path):
        files.write_json(path, _measure(run, variant.features, series))
    return {"variant": variant.name, "settings": variant.settings} | files.read_json(path)


def _measure(run: Run, features: str, series: Series) -> Row:
    source, preprocessing = open_images(run)
    sampling = Sampling(series.train_size, series.test_size)
    protocols = Protocols(source, preprocessing, sampling, allow_real=False)
    # Codes differ in scale between variants, and upstream chose its γ for one of them.
    evaluator = Evaluator(run, source, Classifier(gamma="scale"))
    scored = {
        name: next(evaluator.results(protocols.task(name), [features])).row() for name in _PROTOCOLS
    }
    # Capsules specialise by position, so only shifted digits show whether all of them are used.
    count = scored["mnist"]["test_size"]
    shifted = data.training_batches(source.test, preprocessing, batch_size=count, seed=0)
    return {
        **run.provenance(),
        **{
            name: scored["mnist"][name]
            for name in ("train_size", "test_size", "reconstruction_error")
        },
        "accuracy": {name: row["accuracy"] for name, row in scored.items()},
        "chance": {name: row["chance"] for name, row in scored.items()},
        "layers": measure_layers(run.model, next(iter(shifted))["images"].numpy()),
    }


def table(study: str, rows: Sequence[Row]) -> Table:
    """One line for each run. A cell of layer measures lists them from the lowest layer."""
    shown = _SHOWN.get(study, ("Routing entropy", "Dead"))
    lines = [["Variant", "Seed", *rows[0]["accuracy"], "Error", *shown]]
    for row in rows:
        line = [row["variant"], str(row["seed"])]
        line += [f"{100 * accuracy:.1f}" for accuracy in row["accuracy"].values()]
        line.append(f"{row['reconstruction_error']:.1f}")
        for key, form in (_LAYER_COLUMNS[name] for name in shown):
            line.append(", ".join(form.format(layer[key]) for layer in row["layers"]))
        lines.append(line)
    chance = [f"{100 * share:.1f}" for share in rows[0]["chance"].values()]
    return [*lines, ["chance", "–", *chance, *["–"] * (1 + len(shown))]]
