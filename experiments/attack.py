"""Measures a run's accuracy against ε under FGSM and PGD.

A supervised run is attacked through its own classifier, and any other through a linear one.
No pixel moves by more than ε, on a scale of 0 to 1. Three checks guard against masked gradients:
random noise, examples that were made against a CNN, and ε = 1, which must leave nothing right.
It also reports whether reconstruction error tells the altered images from clean ones.
"""

from typing import TYPE_CHECKING

from absl import flags

from experiments.command import Command, Flags, note
from experiments.errors import UserError

if TYPE_CHECKING:
    import data
    from experiments.protocols import Task
    from experiments.runs import Run

_ROWS, _PICTURE = "attack.json", "accuracy_by_epsilon.png"

COMMAND = Command("attack", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag

COMMAND.run_flags(
    several="Repeat the flag to compare runs. Examples are transferred from the first cnn run, "
    "or else from a small CNN that is trained on the spot."
)
COMMAND.data_flags("the run's own")
_flag(flags.DEFINE_list, "epsilons", "0.02,0.05,0.1,0.2,0.3", "The sizes to try, besides 1.")
_count("pgd_steps", 20, "Steps of each PGD attack.")
_count("train_size", 10_000, "Fit the classifier on at most this many images.", least=2)
_count("test_size", 1000, "Attack at most this many images.")
_flag(flags.DEFINE_integer, "seed", 0, "Seeds the random starts and the noise.", 0, 2**32 - 1)
_flag(flags.DEFINE_string, "output", None, "The folder. By default attack in the first run.")


def _epsilons(texts: list[str]) -> set[float]:
    try:
        values = {float(text) for text in texts}
    except ValueError:
        values = set()
    if not values or not all(0 <= value <= 1 for value in values):
        raise UserError(f"--epsilons takes numbers from 0 to 1; got {','.join(texts)!r}.")
    return values - {0}  # Every row has the clean accuracy.


def _shared_task(runs: list["Run"], flags: Flags) -> tuple["Task", "data.Source"]:
    from experiments.protocols import Protocols

    tasks = []
    for run in runs:
        source, preprocessing = run.load_data(flags)
        sizes = {"train_size": flags.train_size, "test_size": flags.test_size}
        tasks.append(Protocols(source, preprocessing, **sizes).task("own"))
    if len({task.scored.split.fingerprint for task in tasks}) > 1:
        raise UserError(
            "These runs have different test images, or pad or resize them differently, so they "
            "cannot share examples. Attack them one at a time, or train them with one --pad."
        )
    labels = tasks[0].fit.split.labels
    if labels is None or labels.ndim > 1:
        raise UserError("An attack needs one label an image. Choose another --dataset.")
    if len(set(labels)) < 2:
        raise UserError(
            "The classifier's training images are all of one class. Raise --train_size."
        )
    return tasks[0], source


@COMMAND.main
def main(flags: Flags) -> None:
    from tqdm import tqdm

    from experiments import figures, files, outputs, reports, robustness
    from experiments.evaluation import has_own_classifier
    from experiments.runs import Run, job_of

    epsilons = sorted(_epsilons(flags.epsilons) | {robustness.UNBOUNDED})
    runs = Run.from_flags(flags)
    task, source = _shared_task(runs, flags)
    settings = ("step", "epsilons", "pgd_steps", "train_size", "test_size", "seed")
    job = job_of("attack", runs, [source], flags, *settings)
    output = outputs.folder_for(flags.output, runs[0].path("attack"), job, [_ROWS, _PICTURE])
    labelled, scored = task.fit.split, task.scored.split
    assert scored.labels is not None and source.class_names is not None

    by_name = {"pretrained" if run.is_pretrained else run.config.mode: run for run in runs}
    if len(by_name) < len(runs):
        by_name = {run.folder: run for run in runs}
    classes = len(source.class_names)
    victims = {
        name: robustness.victim_of(run.model, labelled, classes * has_own_classifier(run, source))
        for name, run in by_name.items()
    }
    victims["control: pixels"] = robustness.pixel_victim(labelled)
    cnn_name = next((name for name, run in by_name.items() if run.config.mode == "cnn"), None)
    if cnn_name is None:
        note("No cnn run was given, so examples are transferred from a small CNN, trained now.")
        stand_in = robustness.stand_in_cnn(labelled, classes, flags.seed)
    cnn = victims[cnn_name] if cnn_name else robustness.victim_of(stand_in, labelled, classes)

    images = scored.read(slice(None))
    trial = robustness.Trial(images, scored.labels, cnn, flags.pgd_steps, flags.seed)
    cases = [(name, epsilon) for name in victims for epsilon in epsilons]
    rows = []
    for name, epsilon in tqdm(cases, desc="attacking", leave=False, disable=None):
        model = by_name[name].model if name in by_name else None
        rows.append({"model": name} | trial.row(victims[name], epsilon, model))

    title = f"Accuracy in per cent on {len(images):,} test images of {source.name}"
    print(f"{title}, and the AUC with which reconstruction error detects the altered ones:")
    provenance = {name: run.provenance() for name, run in by_name.items()}
    print(reports.aligned(robustness.table(rows, task.chance)) + reports.differences(provenance))
    signs = robustness.masking_signs(rows)
    for text in signs:
        note(f"Warning: gradients may be masked, so go by the worst case. {text}")
    results = {
        **{name: flags[name].value for name in ("pgd_steps", "seed")},
        "test_set": task.scored.name,
        "train_size": len(labelled),
        "test_size": len(scored),
        "chance": task.chance,
        "transferred_from": cnn_name or "a stand-in CNN",
        "runs": provenance,
        "signs_of_masked_gradients": signs,
        "rows": rows,
    }
    with output.filling() as folder:
        files.write_json(files.join(folder, _ROWS), results)
        figures.save(robustness.figure(rows, title), files.join(folder, _PICTURE))
    print(f"The rows and the figure are in {output.path}.")


if __name__ == "__main__":
    COMMAND.run()
