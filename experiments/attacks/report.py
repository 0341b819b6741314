"""Attacks runs side by side, and reports that as a table, a figure and rows."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import data
from experiments.attacks.trial import (
    ATTACKS,
    UNBOUNDED,
    Trial,
    masking_signs,
    pixel_victim,
    stand_in_cnn,
    victim_of,
)
from experiments.cli.errors import UserError, note
from experiments.probing import plots
from experiments.reporting.tables import Table, aligned, differences
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.runs.images import open_images
from experiments.runs.run import Run, job_of
from experiments.scoring.protocols import Protocols, Sampling, Task
from experiments.scoring.result import Row
from experiments.storage import files, outputs

_ROWS, _PICTURE = "attack.json", "accuracy_by_epsilon.png"


@dataclasses.dataclass(frozen=True)
class Attack:
    epsilons: Sequence[float]
    pgd_steps: int
    train_size: int
    test_size: int
    seed: int


def attack_runs(which: RunChoice, images: ImageChoice, attack: Attack, output: str | None) -> None:
    epsilons = sorted({*attack.epsilons, UNBOUNDED} - {0})  # Every row has the clean accuracy.
    runs = Run.chosen(which)
    task, source = _shared_task(runs, images, attack)
    job = job_of("attack", runs, [source], step=which.step, **images.treatment, **vars(attack))
    target = outputs.folder_for(output, runs[0].path("attack"), job, [_ROWS, _PICTURE])
    labelled, scored = task.fit.split, task.scored.split
    assert scored.labels is not None and source.class_names is not None

    by_name = {
        os.path.basename(run.folder) if run.pretrained else run.config.mode: run for run in runs
    }
    if len(by_name) < len(runs):
        by_name = {run.folder: run for run in runs}
    classes = len(source.class_names)
    victims = {
        name: victim_of(run.model, labelled, classes * run.names_classes_of(source))
        for name, run in by_name.items()
    }
    victims["control: pixels"] = pixel_victim(labelled)
    cnn_name = next((name for name, run in by_name.items() if run.config.mode == "cnn"), None)
    if cnn_name is None:
        note("No cnn run was given, so examples are transferred from a small CNN, trained now.")
        stand_in = stand_in_cnn(labelled, classes, attack.seed)
    cnn = victims[cnn_name] if cnn_name else victim_of(stand_in, labelled, classes)

    trial = Trial(scored.read(slice(None)), scored.labels, cnn, attack.pgd_steps, attack.seed)
    cases = [(name, epsilon) for name in victims for epsilon in epsilons]
    rows = []
    for name, epsilon in tqdm(cases, desc="attacking", leave=False, disable=None):
        model = by_name[name].model if name in by_name else None
        rows.append({"model": name} | trial.row(victims[name], epsilon, model))

    title = f"Accuracy in per cent on {len(scored):,} test images of {source.name}"
    print(f"{title}, and the AUC with which reconstruction error detects the altered ones:")
    provenance = {name: run.provenance() for name, run in by_name.items()}
    print(aligned(table(rows, task.chance)) + differences(provenance))
    signs = masking_signs(rows)
    for text in signs:
        note(f"Warning: gradients may be masked, so go by the worst case. {text}")
    results = {
        "pgd_steps": attack.pgd_steps,
        "seed": attack.seed,
        "test_set": task.scored.name,
        "train_size": len(labelled),
        "test_size": len(scored),
        "chance": task.chance,
        "transferred_from": cnn_name or "a stand-in CNN",
        "runs": provenance,
        "signs_of_masked_gradients": signs,
        "rows": rows,
    }
    with target.filling() as folder, plots.styled():
        files.write_json(files.join(folder, _ROWS), results)
        plots.save(figure(rows, title), folder, _PICTURE)
    print(f"The rows and the figure are in {target.path}.")


def _shared_task(runs: list[Run], images: ImageChoice, attack: Attack) -> tuple[Task, data.Source]:
    tasks = []
    for run in runs:
        source, preprocessing = open_images(run, images)
        tasks.append(
            Protocols(source, preprocessing, Sampling(attack.train_size, attack.test_size)).task(
                "own"
            )
        )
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


def table(rows: Sequence[Row], chance: float) -> Table:
    lines = [["Model", "Classifier", "ε", "Clean", *ATTACKS.values(), "AUC, PGD", "AUC, noise"]]
    for row in rows:
        shares = [f"{100 * row[k]:.1f}" if k in row else "–" for k in ("clean", *ATTACKS)]
        areas = [f"{row[k]:.2f}" if k in row else "–" for k in ("pgd_auc", "noise_auc")]
        lines.append([row["model"], row["classifier"], f"{row['epsilon']:g}", *shares, *areas])
    return [
        *lines,
        ["chance", "–", "–", *[f"{100 * chance:.1f}"] * (1 + len(ATTACKS)), "0.50", "0.50"],
    ]


def figure(rows: Sequence[Row], title: str) -> Figure:
    """One panel for each attack, and one line for each model."""
    result = Figure(figsize=(11.5, 3.2))
    panels = result.subplots(1, len(ATTACKS), sharex=True, sharey=True)
    shown = [row for row in rows if row["epsilon"] < UNBOUNDED] or rows
    for number, model in enumerate(dict.fromkeys(row["model"] for row in shown)):
        own = [row for row in shown if row["model"] == model]
        style = {"c": "0.5", "ls": "--"} if model.startswith("control") else {"c": f"C{number}"}
        for axes, name in zip(panels, ATTACKS, strict=True):
            if name in own[0]:
                points = [(0, own[0]["clean"]), *((row["epsilon"], row[name]) for row in own)]
                epsilons, accuracies = np.transpose(points)
                axes.plot(
                    epsilons, 100 * accuracies, marker=".", label=plots.legible(model), **style
                )
    titles = ATTACKS | {
        "noise": "Random noise",
        "transfer": "From the CNN",
        "worst": "Worst of all",
    }
    for axes, text in zip(panels, titles.values(), strict=True):
        axes.set(title=text, xlabel="ε", ylim=(-2, 102))
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("accuracy, %")
    result.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    result.suptitle(title)
    return result
