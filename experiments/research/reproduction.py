"""The paper's experiment from end to end: its runs, their scores, the figures and a report."""

from collections.abc import Sequence

from experiments.reporting import gallery, tables
from experiments.reporting.page import write_report
from experiments.research.series import Series
from experiments.runs.choices import ImageChoice
from experiments.runs.folders import RUNS_ROOT
from experiments.runs.images import open_images
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier
from experiments.scoring.evaluation import Evaluator
from experiments.scoring.protocols import MNIST_PROTOCOLS, Protocols, Sampling
from experiments.scoring.result import Row
from experiments.storage import files, outputs
from experiments.training.trainer import trained

_CONTROLS = ("pixels", "centred_pixels", "untrained")


def reproduce(series: Series, modes: Sequence[str], download: bool) -> None:
    folder = files.normalise(series.output or files.join(RUNS_ROOT, f"report-{series.preset}"))
    # More seeds, modes or steps are the same job: the runs keep every row that they have had.
    job = outputs.Job("reproduce", choices={"preset": series.preset, "dataset": series.dataset})
    output = outputs.Folder(folder, job, ("results.json", "report.html", "figures/*")).checked()
    path, report = files.join(folder, "results.json"), files.join(folder, "report.html")

    rows: list[Row] = []
    first_runs: dict[str, Run] = {}
    for seed in series.seeds:
        for mode in modes:
            run = trained(series.request(mode, seed))
            rows += _rows(run, ["latent"] if rows else ["latent", *_CONTROLS], series, download)
            first_runs.setdefault(mode, run)

    figures = files.join(folder, "figures")
    results = files.read_json(path) if files.exists(path) else {}
    if results.get("rows") != rows or not files.is_folder(figures):
        runs, most = list(first_runs.values()), gallery.DEFAULT_EXAMPLES
        examples = min(series.test_size or most, most)
        subjects = [gallery.subject_of(run, ImageChoice(), examples) for run in runs]
        with output.filling() as draft:
            # Nested even for one mode, or its figures would linger in a later report of several.
            drawn = files.join(draft, "figures")
            measures = gallery.draw_all(runs, subjects, drawn, always_nest=True)
            results = {"rows": rows, "equivariance": measures}
            files.write_json(files.join(draft, "results.json"), results)
    with outputs.writing(report, job) as draft:
        write_report(draft, results, figures, modes)
    for table in (tables.accuracy_table(rows), tables.protocol_table(rows)):
        print(f"\n{tables.aligned(table)}")
    print(tables.differences(tables.runs_in(rows)).removeprefix("\n"))
    print(f"\nThe report is {report}, and its rows are in {path}.")


def _rows(run: Run, features: list[str], series: Series, download: bool) -> list[Row]:
    """The run's rows. Each is kept in the run's folder as soon as it is known."""
    source, preprocessing = open_images(run)
    sampling = Sampling(series.train_size, series.test_size)
    protocols = Protocols(source, preprocessing, sampling, series.data_dir, download)
    evaluator = Evaluator(run, source, Classifier())
    path = run.path("evaluation", f"reproduce-step-{run.progress.step}.json")
    done = files.read_json(path) if files.exists(path) else {}
    rows = []
    for task in map(protocols.task, MNIST_PROTOCOLS):
        for name in features:
            images = task.fit.split.fingerprint, task.scored.split.fingerprint
            key = " ".join([task.protocol, name, *images])
            if key not in done:
                done[key] = [result.row() for result in evaluator.results(task, [name])]
                files.write_json(path, done)
            rows += [row | {"chance": task.chance} | run.provenance() for row in done[key]]
    return rows
