"""The figures of one run, or of several side by side."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import data
from capsules import SparseMask
from experiments.probing import plots, probes, streaming
from experiments.probing.subject import Subject
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.runs.images import open_images
from experiments.runs.logs import Curves
from experiments.runs.run import Run, job_of
from experiments.scoring.classifiers import Classifier
from experiments.scoring.evaluation import Evaluator
from experiments.scoring.protocols import can_transform
from experiments.storage import files, outputs

DEFAULT_EXAMPLES = 1000

_MEASURES = "equivariance.json"
_FILE_NAMES = ("*.png", "*.gif", _MEASURES)
_SWEEP_COLUMNS, _SWEEP_FRAMES = 11, 21
_LABELS_PER_EXAMPLE = 10
_TRANSFORMS = {
    "rotation, degrees": (("degrees",), np.linspace(-45, 45, 7)),
    "scale": (("row_scale", "column_scale"), np.linspace(0.7, 1.3, 7)),
    "shear": (("shear",), np.linspace(-0.6, 0.6, 7)),
    "shift to the right, pixels": (("column_shift",), np.linspace(-6, 6, 7)),
}


def visualize(
    which: RunChoice, images: ImageChoice, examples: int | None, output: str | None
) -> None:
    runs = Run.chosen(which)
    subjects = [subject_of(run, images, examples or DEFAULT_EXAMPLES) for run in runs]
    sources = [subject.source for subject in subjects]
    job = job_of("visualize", runs, sources, step=which.step, **images.treatment)
    target = outputs.folder_for(output, runs[0].path("figures"), job, _FILE_NAMES)
    with target.filling() as folder:
        draw_all(runs, subjects, folder)
        has_figures = files.names_in(folder) != [_MEASURES]
    for subject in subjects:
        for remark in subject.remarks:
            print(remark)
    if has_figures:
        print(f"The figures are in {target.path}.")
    else:
        print(
            "There is nothing to draw. A model with no decoder has figures only for MNIST, "
            "trained with --pad=6."
        )


def subject_of(run: Run, images: ImageChoice, examples: int) -> Subject:
    source, preprocessing = open_images(run, images)
    stored = source.test.take(np.random.default_rng(0).permutation(len(source.test))[:examples])
    if run.model.takes_any_size:  # `decode` draws at this size.
        run.model.image_shape = preprocessing.apply(stored).image_shape
    return Subject(
        name=run.config.mode,
        step=run.progress.step,
        model=run.model,
        untrained_model=run.config.inference_model,
        source=source,
        stored=stored,
        preprocessing=preprocessing,
        can_transform=can_transform(source, preprocessing),
        names_classes=run.names_classes_of(source),
    )


@plots.styled()
def draw_all(
    runs: Sequence[Run], subjects: Sequence[Subject], folder: str, always_nest: bool = False
) -> dict[str, dict[str, Any]]:
    """Draws each run, in a folder of its own if there are several, and then their comparison."""
    if len({subject.name for subject in subjects}) < len(subjects):
        for number, subject in enumerate(subjects, 1):
            subject.name += f"-{number}"
    measures = {}
    for run, subject in zip(runs, subjects, strict=True):
        own = files.join(folder, subject.name) if always_nest or runs[1:] else folder
        measures[subject.name] = _draw_run(run, subject, own)
    _draw_comparison(runs, subjects, folder)
    files.write_json(files.join(folder, _MEASURES), measures)
    return measures


def _draw_run(run: Run, subject: Subject, folder: str) -> dict[str, Any]:
    """Draws what the model's declarations allow, and its family's own. Returns the measures."""
    model = run.model
    if "reconstruction" in model.activation_names:
        _draw_reconstructions(subject, folder)
    if probes.draws_capsules(model):
        _draw_each_capsule(subject, folder)
        _draw_sweeps(subject, folder)
    if masks := model.sparse_masks():
        _draw_classes(subject, folder)
        curves = run.curves()
        for suffix, mask in masks.items():
            _draw_lifetime(curves, subject, suffix, mask, folder)
    return run.config.family.draw(subject, folder)


def _draw_comparison(runs: Sequence[Run], subjects: Sequence[Subject], folder: str) -> None:
    for family in dict.fromkeys(run.config.family for run in runs):
        family.compare(subjects, folder)
    supports: streaming.Outputs = {}
    for subject in subjects:
        supports |= probes.supports_by_layer(subject.model, subject.outputs, subject.caption)
    if supports:
        counted = " and ".join(dict.fromkeys(subject.counted for subject in subjects))
        plots.save(plots.ranked_support(supports, counted), folder, "ranked_support.png")
    curves = dict(
        _accuracy_curves(run, subject)
        for run, subject in zip(runs, subjects, strict=True)
        if subject.can_transform and not subject.source.why_unscored
    )
    if curves:
        amounts = {kind: values for kind, (_, values) in _TRANSFORMS.items()}
        title = f"Accuracy on {subjects[0].which_images}, warped in one way at a time"
        figure = plots.accuracy_curves(amounts, curves, title)
        plots.save(figure, folder, "accuracy_by_transform.png")


def _draw_reconstructions(subject: Subject, folder: str) -> None:
    shown, model = subject.shown(), subject.model
    images = subject.images[shown]
    rows, labels = [images, subject.outputs["reconstruction"][shown]], ["input", "drawn"]
    if subject.can_transform:
        warped = subject.preprocessing.apply(data.affine_digits(subject.stored.take(shown), seed=0))
        rows.append(warped.read(slice(None)))
        rows.append(probes.outputs_of(model, rows[-1])["reconstruction"])
        labels += ["transformed", "drawn"]
    figure = plots.image_grid(np.stack(rows), f"Reconstructions ({subject.caption})", labels)
    plots.save(figure, folder, "reconstructions.png")


def _draw_each_capsule(subject: Subject, folder: str) -> None:
    images = subject.images[subject.shown()]
    shown = {name: value[subject.shown()] for name, value in subject.outputs.items()}
    alone = probes.each_capsule_alone(subject.model, shown["latent"])
    figure = plots.image_grid(
        np.hstack([images[:, None], shown["reconstruction"][:, None], alone]),
        f"What each capsule draws alone, with the top one outlined ({subject.caption})",
        column_labels=["input", "all", *map(str, range(alone.shape[1]))],
        marked=list(2 + probes.top_capsule(shown)),
    )
    plots.save(figure, folder, "each_capsule.png")


def _draw_sweeps(subject: Subject, folder: str) -> None:
    sweep = functools.partial(probes.atom_sweeps, subject.model, subject.outputs)
    index = int(subject.shown()[len(subject.shown()) // 3])
    sweeps, capsule = sweep(index, _SWEEP_COLUMNS), probes.top_capsule(subject.outputs)[index]
    figure = plots.image_grid(
        sweeps,
        f"Each atom of capsule {capsule} ({subject.caption}), moved by its standard\n"
        f"deviations over {subject.counted}",
        [f"atom {atom}" for atom in range(len(sweeps))],
        [f"{amount:+.1f}" for amount in np.linspace(-3, 3, _SWEEP_COLUMNS)],
    )
    plots.save(figure, folder, "atom_sweeps.png")
    frames = sweep(index, _SWEEP_FRAMES)
    plots.save_animation(frames, files.join(folder, "atom_sweeps.gif"))


def _as_in_training(preprocessing: data.Preprocessing) -> str:
    if preprocessing.shift:
        return f", shifted by up to {preprocessing.shift} pixels"
    return ", cropped at random" if preprocessing.crop else ""


def _draw_classes(subject: Subject, folder: str) -> None:
    """Capsules specialise by position too, so moved images have a figure of their own."""
    labels, names = subject.stored.labels, subject.source.class_names
    if labels is None or names is None:
        return
    views = {"classes_by_capsule": (subject.counted, labels, subject.outputs)}
    if (preprocessing := subject.preprocessing).shift or preprocessing.crop:
        stream = data.training_arrays(subject.stored, preprocessing, batch_size=len(labels), seed=0)
        batch, counted = next(stream), f"{subject.which_images}{_as_in_training(preprocessing)}"
        moved = probes.outputs_of(subject.model, batch["images"])
        views["classes_by_capsule_shifted"] = (counted, batch["labels"], moved)
    capsules = [str(capsule) for capsule in range(subject.outputs["support"].shape[1])]
    for name, (counted, classes, found) in views.items():
        counts = probes.wins_by_class(found, classes, len(names))
        title = f"Which capsule wins each class ({subject.caption})\n{counted}"
        figure = plots.count_matrix(counts, title, ("class", names), ("top capsule", capsules))
        plots.save(figure, folder, f"{name}.png")


def _draw_lifetime(
    curves: Curves, subject: Subject, suffix: str, mask: SparseMask, folder: str
) -> None:
    steps = sorted(step for step in curves.get("boost/capsule_00", ()) if step <= subject.step)
    if not steps:
        return
    frequency, boost = (
        np.array(
            [
                [curves[f"{name}/capsule_{j:02d}"][step] for j in range(mask.boost.shape[0])]
                for step in steps
            ]
        )
        for name in (f"win_frequency{suffix}", f"boost{suffix}")
    )
    band = mask.target_min_freq, mask.target_max_freq
    counted = f"the training batches{_as_in_training(subject.preprocessing)}"
    figure = plots.lifetime_sparsity(np.array(steps), frequency, boost, band, counted)
    plots.save(figure, folder, f"lifetime_sparsity{suffix}.png")


def _accuracy_curves(run: Run, subject: Subject) -> tuple[str, dict[str, np.ndarray]]:
    """By the model's own classifier, or else an SVM fitted on untransformed digits."""
    source = subject.source
    evaluator = Evaluator(run, source, Classifier())
    name, svm = f"{subject.caption}, own classifier", None
    if not subject.names_classes:
        labelled = source.train.take(slice(_LABELS_PER_EXAMPLE * len(subject.images)))
        _, svm, _ = evaluator.fitted("latent", subject.preprocessing.apply(labelled))
        name = f"{subject.caption}, SVM on {len(labelled):,} labels"

    def accuracy(fields: Sequence[str], amount: float) -> float:
        images = subject.warped(amount, *fields)
        (found,) = run.model.activations(images, ["latent" if svm else "scores"]).values()
        scores = svm(found.reshape(len(images), -1)) if svm else found
        return float(np.mean(scores.argmax(axis=1) == subject.stored.labels))

    return name, {
        kind: np.array([accuracy(fields, amount) for amount in amounts])
        for kind, (fields, amounts) in _TRANSFORMS.items()
    }
