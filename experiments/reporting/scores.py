"""Scores runs, and reports that as a table on screen and as files in each run's folder."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import data
from experiments.cli.errors import UserError, note
from experiments.probing import plots
from experiments.reporting.tables import aligned, differences
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.runs.images import open_images
from experiments.runs.run import Run, job_of
from experiments.scoring.classifiers import Classifier
from experiments.scoring.evaluation import Evaluator, ensembles
from experiments.scoring.protocols import Protocols, Sampling
from experiments.scoring.result import Result, Row
from experiments.storage import files, outputs


@dataclasses.dataclass(frozen=True)
class Scoring:
    """What to measure. With no `protocols`, the data's usual ones."""

    protocols: Sequence[str] = ()
    features: Sequence[str] = ("latent",)
    classifier: Classifier = dataclasses.field(default_factory=Classifier)
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    affnist_dir: str | None = None


def report_scores(
    which: RunChoice, images: ImageChoice, scoring: Scoring, output: str | None = None
) -> list[Row]:
    """Several runs are also scored as an ensemble, whose rows come first."""
    affnist_dir = scoring.affnist_dir
    if affnist_dir and data.find_affnist(affnist_dir, download=images.download) is None:
        raise UserError(f"There is no affNIST test set in {affnist_dir}. Add --download.")
    runs = Run.chosen(which)
    makers = [_protocols(run, images, scoring) for run in runs]
    names = scoring.protocols or min((maker.defaults() for maker in makers), key=len)
    tasks = [[maker.task(name) for name in names] for maker in makers]
    sources = [maker.source for maker in makers]
    if len({source.test.fingerprint for source in sources}) > 1:
        raise UserError(
            "An ensemble's runs must have the same test images. Train them on one data set, "
            "with a test split of its own."
        )
    # Other protocols or classifiers are the same job, since the runs' reports keep every row.
    job = job_of("svm_eval", runs, sources, **images.treatment)
    output = output and outputs.check_file(output, job, [".json"])

    members = []
    for run, source, its_tasks in zip(runs, sources, tasks, strict=True):
        results = Evaluator(run, source, scoring.classifier).results
        members.append([result for task in its_tasks for result in results(task, scoring.features)])
    singles = [result for member in members for result in member]
    rows = [result.row() for result in [*(ensembles(members) if members[1:] else []), *singles]]
    print(table(rows))
    if output:
        outputs.write_json(output, job, rows)
    for run, maker, member in zip(runs, makers, members, strict=True):
        _keep_in_run(run, maker, member, images, scoring)
    return rows


def _protocols(run: Run, images: ImageChoice, scoring: Scoring) -> Protocols:
    source, preprocessing = open_images(run, images)
    return Protocols(
        source,
        preprocessing,
        scoring.sampling,
        affnist_dir=scoring.affnist_dir or images.data_dir or source.data_dir,
        download=images.download,
        allow_real=not (run.config.data and run.config.data.validate),
    )


def _keep_in_run(
    run: Run, protocols: Protocols, results: list[Result], images: ImageChoice, scoring: Scoring
) -> None:
    source, classifier = protocols.source, scoring.classifier
    # What changes a result without showing in its file's name.
    settings = dataclasses.asdict(scoring.sampling) | {
        **images.treatment,
        "affnist_dir": protocols.has_real_affnist,
        "svm_hparams_override": (classifier.C, classifier.tol, classifier.gamma),
    }
    job = job_of("svm_eval", [run], [source], **settings)
    default = run.path("evaluation", f"{source.name}-step-{run.progress.step}")
    try:
        report = outputs.folder_for(None, default, job, ["*"])
        with report.filling() as folder:
            for result in results:
                save_details(result, source.class_names or (), folder)
        print(f"Confusion matrices and per-class reports are in {report.path}.")
    except UserError as error:  # The scores stand, even if the run is read-only.
        note(f"Warning: {error}")


def table(rows: Sequence[Row]) -> str:
    several = len({row["run"] for row in rows}) > 1
    header = ["run", "step", "protocol", "features", "classifier", "accuracy", "95% interval"]
    lines = [[*header, "chance", "fitted", "scored", "settings", "test set"]]
    for row in rows:
        low, high = row["interval"]
        settings = row.get("classifier_settings") or {}
        lines.append(
            [
                *(row["run"], "–" if row["step"] is None else row["step"]),
                *(row["protocol"], row["features"], row["classifier"]),
                *(f"{row['accuracy']:.2%}", f"{100 * low:.1f}–{100 * high:.1f}"),
                *(f"{row['chance']:.2%}", row.get("train_size", "–"), row["test_size"]),
                ",".join(f"{name}={value}" for name, value in settings.items()) or "–",
                row["test_set"],
            ]
        )
    scores = aligned(lines if several else [line[1:] for line in lines])
    return scores + differences({row["run"]: row for row in rows if row["run"] != "ensemble"})


@plots.styled()
def save_details(result: Result, class_names: Sequence[str], folder: str) -> None:
    """Writes the row, a confusion matrix and a per-class report."""
    row = result.row()
    name = f"{row['protocol']}-{row['features']}-{row['classifier']}"
    stem = files.join(folder, name)
    truth, predicted = result.labels.ravel(), result.predicted.ravel()
    classes = np.arange(len(class_names))
    files.write_json(f"{stem}.json", row)

    counts = confusion_matrix(truth, predicted, labels=classes)
    lines = [[name, *line] for name, line in zip(class_names, counts.tolist(), strict=True)]
    files.write_csv(f"{stem}-confusion.csv", [["true \\ predicted", *class_names], *lines])
    title = f"{row['protocol']}, {row['features']}: {row['accuracy']:.2%}\n{row['test_set']}"
    figure = plots.count_matrix(counts, title, ("true", class_names), ("predicted", class_names))
    plots.save(figure, folder, f"{name}-confusion.png")

    *rates, support = precision_recall_fscore_support(
        truth, predicted, labels=classes, average=None, zero_division=0
    )
    report = zip(class_names, *np.round(rates, 4), support, strict=True)
    files.write_csv(
        f"{stem}-report.csv", [("class", "precision", "recall", "f1", "images"), *report]
    )
