"""Trains the paper's four conditions, and writes its table, its figures and a report.

Each is scored under all four protocols, beside three controls. The same command resumes,
and skips whatever is done.
"""

from typing import TYPE_CHECKING, Any

from absl import flags

from experiments import train
from experiments.command import Command, Flags, chosen, chosen_seeds
from experiments.modes import MODES, PRESETS

if TYPE_CHECKING:
    from experiments.runs import Run

CONDITIONS = ("sparse", "dense", "supcaps", "cnn")
_CONTROLS = ("pixels", "centred_pixels", "untrained")

COMMAND = Command("reproduce", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_SIZES = [name for name in PRESETS if all(name in MODES[mode].sizes for mode in CONDITIONS)]
_flag(flags.DEFINE_enum, "preset", "small", _SIZES, "The size of the models and of their runs.")
_flag(flags.DEFINE_list, "seeds", "0", "One run of each condition for each of these.")
_flag(flags.DEFINE_multi_string, "modes", None, f"By default {','.join(CONDITIONS)}.")
_flag(flags.DEFINE_enum, "dataset", None, ["mnist", "mnist_sample"], "By default as in train.")
_flag(flags.DEFINE_string, "data_dir", None, "Where MNIST and, if you have it, affNIST are kept.")
_flag(flags.DEFINE_bool, "download", False, "Fetch the real affNIST.")
_count("max_steps", None, "Steps of each run. By default the preset's.")
_count("train_size", None, "Fit each classifier on at most this many images.", least=2)
_count("test_size", None, "Score at most this many images.", least=10)
_flag(flags.DEFINE_string, "output", None, "The report's folder. By default runs/report-PRESET.")


def _rows(run: "Run", features: list[str], flags: Flags) -> list[dict[str, Any]]:
    """The run's rows. Each is kept in the run's folder as soon as it is known."""
    from experiments import files
    from experiments.classifiers import Classifier
    from experiments.evaluation import Evaluator
    from experiments.protocols import MNIST_PROTOCOLS, Protocols

    source, preprocessing = run.load_data()
    protocols = Protocols(
        source,
        preprocessing,
        affnist_dir=flags.data_dir,
        download=flags.download,
        train_size=flags.train_size,
        test_size=flags.test_size,
    )
    evaluator = Evaluator(run, source, Classifier())
    path = run.path("evaluation", f"reproduce-step-{run.progress.step}.json")
    done = files.read_json(path) if files.gfile.exists(path) else {}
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


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments import files, outputs, reports, tables
    from experiments.gallery import DEFAULT_EXAMPLES, Subject, draw_all
    from experiments.html_report import write_report
    from experiments.runs import RUNS_ROOT

    modes = chosen(flags, "modes", CONDITIONS) or list(CONDITIONS)
    seeds = chosen_seeds(flags)
    folder = files.normalise(flags.output or files.join(RUNS_ROOT, f"report-{flags.preset}"))
    # More seeds, modes or steps are the same job: the runs keep every row that they have had.
    job = outputs.Job("reproduce", choices={"preset": flags.preset, "dataset": flags.dataset})
    output = outputs.Folder(folder, job, ("results.json", "report.html", "figures/*")).checked()
    path, report = files.join(folder, "results.json"), files.join(folder, "report.html")
    passed_on = ("preset", "dataset", "data_dir", "max_steps")
    shared = [f"--{name}={flags[name].value}" for name in passed_on if flags[name].value]

    rows: list[dict[str, Any]] = []
    first_runs: dict[str, Run] = {}
    for seed in seeds:
        for mode in modes:
            run = train.trained([*shared, f"--mode={mode}", f"--seed={seed}"])
            rows += _rows(run, ["latent"] if rows else ["latent", *_CONTROLS], flags)
            first_runs.setdefault(mode, run)

    figures = files.join(folder, "figures")
    results = files.read_json(path) if files.gfile.exists(path) else {}
    if results.get("rows") != rows or not files.gfile.isdir(figures):
        examples = min(flags.test_size or DEFAULT_EXAMPLES, DEFAULT_EXAMPLES)
        subjects = [Subject(run, *run.load_data(), examples) for run in first_runs.values()]
        with output.filling() as draft:
            # Nested even for one mode, or its figures would linger in a later report of several.
            measures = draw_all(subjects, files.join(draft, "figures"), always_nest=True)
            results = {"rows": rows, "equivariance": measures}
            files.write_json(files.join(draft, "results.json"), results)
    with outputs.writing(report, job) as draft:
        write_report(draft, results, figures, modes)
    for table in (tables.accuracy_table(rows), tables.protocol_table(rows)):
        print(f"\n{reports.aligned(table)}")
    print(reports.differences(tables.runs_in(rows)).removeprefix("\n"))
    print(f"\nThe report is {report}, and its rows are in {path}.")


if __name__ == "__main__":
    COMMAND.run()
