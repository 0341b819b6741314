"""Trains and compares short runs that differ in one setting, sparse beside dense.

  ablations  no boosting, the paper's band and grouping, masked features, one routing pass
  depth      one, two and three routed layers
  em         EM routing in place of routing by agreement
  band       8, 16 and 64 capsules, under the fixed band and under their own
The same command resumes, and skips whatever is done.
"""

from typing import TYPE_CHECKING

from absl import flags

from experiments import studies, train
from experiments.command import Command, Flags, chosen, chosen_seeds
from experiments.errors import UserError
from experiments.studies import STUDIES
from experiments.tables import Row

if TYPE_CHECKING:
    from experiments.runs import Run

_PROTOCOLS = ("mnist", "affine")

COMMAND = Command("study", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_flag(flags.DEFINE_multi_string, "studies", None, "One or more, with commas. By default all.")
_flag(flags.DEFINE_enum, "preset", "tiny", ["tiny", "small", "paper"], "The size of the models.")
_count("max_steps", 4000, "Steps of each run.")
_flag(flags.DEFINE_list, "seeds", "0", "One run of each variant for each of these.")
_flag(flags.DEFINE_enum, "dataset", None, ["mnist", "mnist_sample"], "By default as in train.")
_flag(flags.DEFINE_string, "data_dir", None, "Where MNIST is kept.")
_count("train_size", 10_000, "Fit each SVM on at most this many images.", least=2)
_count("test_size", 10_000, "Score at most this many images.", least=10)
_flag(flags.DEFINE_string, "output", None, "The folder for the runs. By default runs/study-PRESET.")


def _measure(run: "Run", features: str, flags: Flags) -> Row:
    import data
    from capsules import SparseCaps
    from experiments.classifiers import Classifier
    from experiments.evaluation import Evaluator
    from experiments.layer_measures import measure_layers
    from experiments.protocols import Protocols

    source, preprocessing = run.load_data()
    sizes = {"train_size": flags.train_size, "test_size": flags.test_size}
    protocols = Protocols(source, preprocessing, allow_real=False, **sizes)
    # Codes differ in scale between variants, and upstream chose its γ for one of them.
    evaluator = Evaluator(run, source, Classifier(gamma="scale"))
    scored = {
        name: next(evaluator.results(protocols.task(name), [features])).row() for name in _PROTOCOLS
    }
    # Capsules specialise by position, so only shifted digits show whether all of them are used.
    count = scored["mnist"]["test_size"]
    shifted = data.training_batches(source.test, preprocessing, batch_size=count, seed=0)
    assert isinstance(run.model, SparseCaps)
    return {
        **run.provenance(),
        **{name: scored["mnist"][name] for name in (*sizes, "reconstruction_error")},
        "accuracy": {name: row["accuracy"] for name, row in scored.items()},
        "chance": {name: row["chance"] for name, row in scored.items()},
        "layers": measure_layers(run.model, next(iter(shifted))["images"].numpy()),
    }


def _row(variant: studies.Variant, seed: int, folder: str, flags: Flags) -> Row:
    from experiments import files

    passed_on = ("preset", "dataset", "data_dir", "max_steps")
    shared = studies.FAITHFUL_TINY if flags.preset == "tiny" else ""
    run = train.trained(
        [
            *(f"--{name}={flags[name].value}" for name in passed_on if flags[name].value),
            *(f"--mode={variant.mode}", f"--seed={seed}"),
            f"--hparams_override={shared},{variant.settings}",
            f"--save_step={max(1, flags.max_steps // 3)}",
            f"--run_dir={files.join(folder, f'{variant.folder}-seed{seed}')}",
        ]
    )
    if run.progress.step != flags.max_steps:
        raise UserError(
            f"{run.folder} is at step {run.progress.step}, past --max_steps={flags.max_steps}. "
            "Raise that, or choose another --output."
        )
    name = f"{variant.features}-{flags.train_size}-{flags.test_size}-step-{run.progress.step}"
    path = run.path("evaluation", f"study-{name}.json")
    if not files.gfile.exists(path) or "chance" not in files.read_json(path):
        files.write_json(path, _measure(run, variant.features, flags))
    return {"variant": variant.name, "settings": variant.settings} | files.read_json(path)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments import files, outputs, reports
    from experiments.runs import RUNS_ROOT

    folder = files.normalise(flags.output or files.join(RUNS_ROOT, f"study-{flags.preset}"))
    # More seeds or steps are the same job: the runs keep every row that they have had.
    job = outputs.Job("study", choices={"preset": flags.preset, "dataset": flags.dataset})
    paths = {
        name: outputs.check_file(files.join(folder, f"{name}.json"), job, [".json"])
        for name in chosen(flags, "studies", list(STUDIES)) or STUDIES
    }
    seeds, tables = chosen_seeds(flags), []
    for name, path in paths.items():
        rows = [_row(variant, seed, folder, flags) for variant in STUDIES[name] for seed in seeds]
        outputs.write_json(path, job, rows)
        differences = reports.differences({row["variant"]: row for row in rows[:: len(seeds)]})
        tables.append(f"{path}:\n{reports.aligned(studies.table(name, rows))}{differences}")
    print("", *tables, sep="\n\n")
    print("\nAccuracy is in per cent, and affine is on generated affine MNIST.")


if __name__ == "__main__":
    COMMAND.run()
