"""The figures of one run, or of several side by side."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import data
from capsules import FramedCaps, SparseMask
from experiments import codes, figures, files, group_figures, poses, probes, protocols
from experiments.classifiers import Classifier
from experiments.evaluation import Evaluator, has_own_classifier
from experiments.runs import Run
from experiments.summaries import read_scalars

DEFAULT_EXAMPLES = 1000
FILE_NAMES = ("*.png", "*.gif", "equivariance.json")

_SHOWN = 10
_SWEEP_COLUMNS, _SWEEP_FRAMES = 11, 21
_SMOOTHNESS_IMAGES = 20
_LABELS_PER_EXAMPLE = 10
_TRANSFORMS = {
    "rotation, degrees": (("degrees",), np.linspace(-45, 45, 7)),
    "scale": (("row_scale", "column_scale"), np.linspace(0.7, 1.3, 7)),
    "shear": (("shear",), np.linspace(-0.6, 0.6, 7)),
    "shift to the right, pixels": (("column_shift",), np.linspace(-6, 6, 7)),
}


class Subject:
    """A run, and what it makes of some test images."""

    def __init__(
        self, run: Run, source: data.Source, preprocessing: data.Preprocessing, examples: int
    ) -> None:
        self.run, self.source, self.preprocessing = run, source, preprocessing
        self.name = run.config.mode
        self.stored = source.test.take(
            np.random.default_rng(0).permutation(len(source.test))[:examples]
        )
        self.images = preprocessing.apply(self.stored).read(slice(None))
        self.outputs = probes.outputs_of(run.model, self.images)
        self.can_transform = protocols.can_transform(source, preprocessing)

    @property
    def caption(self) -> str:
        return f"{self.name}, step {self.run.progress.step:,}"

    def shown(self) -> np.ndarray:
        """The indices of a few examples, of as many classes as possible."""
        order = np.arange(len(self.images))
        if self.stored.labels is not None:
            _, firsts = np.unique(self.stored.labels, return_index=True, axis=0)
            order = np.concatenate([firsts, np.setdiff1d(order, firsts)])
        return order[:_SHOWN]


def draw_run(subject: Subject, folder: str) -> dict[str, Any]:
    """Draws whatever applies to the run's model and data. Returns the measures of equivariance."""
    if group_figures.is_group(subject):
        return group_figures.draw_run(subject, folder)
    measures: dict[str, Any] = {}
    if "reconstruction" in subject.outputs:
        _draw_reconstructions(subject, folder)
        measures["sweep_smoothness"] = _draw_sweeps(subject, folder)
    if "support" in subject.outputs:
        _draw_classes(subject, folder)
        for suffix, mask in probes.masks_of(subject.run.model).items():
            _draw_lifetime(subject.run, suffix, mask, folder)
        # A frame takes the transform out of the code, and reports it as the pose.
        if subject.can_transform and not subject.run.config.is_framed:
            measures["linear_recovery_r2"] = _recover_transforms(subject)
    if isinstance(subject.run.model, FramedCaps):
        measures |= _draw_search(subject, subject.run.model, folder)
    return measures


def draw_comparison(subjects: Sequence[Subject], folder: str) -> None:
    group_figures.draw_comparison(subjects, folder)
    supports: probes.Outputs = {}
    for subject in subjects:
        supports |= probes.supports_by_layer(subject.run.model, subject.outputs, subject.caption)
    if supports:
        figures.save(figures.ranked_support(supports), files.join(folder, "ranked_support.png"))
    scored = [s for s in subjects if s.can_transform and not s.source.why_unscored]
    if curves := dict(map(_accuracy_curves, scored)):
        amounts = {kind: values for kind, (_, values) in _TRANSFORMS.items()}
        title = f"Accuracy on {len(subjects[0].images):,} MNIST digits, warped in one way at a time"
        figure = figures.accuracy_curves(amounts, curves, title)
        figures.save(figure, files.join(folder, "accuracy_by_transform.png"))


def _draw_reconstructions(subject: Subject, folder: str) -> None:
    shown, model = subject.shown(), subject.run.model
    images = subject.images[shown]
    outputs = {name: value[shown] for name, value in subject.outputs.items()}
    rows, labels = [images, outputs["reconstruction"]], ["input", "drawn"]
    if subject.can_transform:
        warped = subject.preprocessing.apply(data.affine_digits(subject.stored.take(shown), seed=0))
        rows.append(warped.read(slice(None)))
        rows.append(probes.outputs_of(model, rows[-1])["reconstruction"])
        labels += ["transformed", "drawn"]
    figure = figures.image_grid(np.stack(rows), f"Reconstructions ({subject.caption})", labels)
    figures.save(figure, files.join(folder, "reconstructions.png"))

    alone = probes.each_capsule_alone(model, outputs["latent"])
    figure = figures.image_grid(
        np.hstack([images[:, None], outputs["reconstruction"][:, None], alone]),
        f"What each capsule draws alone, with the top one outlined ({subject.caption})",
        column_labels=["input", "all", *map(str, range(alone.shape[1]))],
        marked=list(2 + probes.top_capsule(outputs)),
    )
    figures.save(figure, files.join(folder, "each_capsule.png"))


def _draw_sweeps(subject: Subject, folder: str) -> float:
    model, outputs = subject.run.model, subject.outputs
    index = int(subject.shown()[len(subject.shown()) // 3])
    sweeps = probes.atom_sweeps(model, outputs, index, _SWEEP_COLUMNS)
    figure = figures.image_grid(
        sweeps,
        f"Each atom of capsule {probes.top_capsule(outputs)[index]}, moved by standard deviations "
        f"({subject.caption})",
        [f"atom {atom}" for atom in range(len(sweeps))],
        [f"{amount:+.1f}" for amount in np.linspace(-3, 3, _SWEEP_COLUMNS)],
    )
    figures.save(figure, files.join(folder, "atom_sweeps.png"))
    frames = probes.atom_sweeps(model, outputs, index, _SWEEP_FRAMES)
    figures.save_animation(frames, files.join(folder, "atom_sweeps.gif"))
    smoothness = [
        probes.sweep_smoothness(probes.atom_sweeps(model, outputs, index, _SWEEP_COLUMNS))
        for index in range(min(_SMOOTHNESS_IMAGES, len(subject.images)))
    ]
    return round(float(np.mean(smoothness)), 4)


def _draw_search(subject: Subject, model: FramedCaps, folder: str) -> dict[str, Any]:
    images, measures = subject.images, {}
    if subject.can_transform:
        warped = data.affine_digits(subject.stored, seed=0)
        images = subject.preprocessing.apply(warped).read(slice(None))
        errors = poses.pose_errors(model, subject.images, images, warped.transforms)
        measures["median_pose_error"] = errors
    figure = poses.search_figure(model, images[subject.shown()], subject.caption)
    figures.save(figure, files.join(folder, "pose_search.png"))
    return measures


def _draw_classes(subject: Subject, folder: str) -> None:
    labels, names = subject.stored.labels, subject.source.class_names
    if labels is None or names is None:
        return
    capsules = subject.outputs["support"].shape[1]
    counts = np.zeros((len(names), capsules), int)
    for objects in labels.reshape(len(labels), -1).T:
        np.add.at(counts, (objects, probes.top_capsule(subject.outputs)), 1)
    figure = figures.count_matrix(
        counts,
        f"Which capsule wins each class ({subject.caption})",
        ("class", names),
        ("top capsule", [str(capsule) for capsule in range(capsules)]),
    )
    figures.save(figure, files.join(folder, "classes_by_capsule.png"))


def _draw_lifetime(run: Run, suffix: str, mask: SparseMask, folder: str) -> None:
    curves = read_scalars(run.path("logs"))
    steps = sorted(step for step in curves.get("boost/capsule_00", ()) if step <= run.progress.step)
    if not steps:  # An imported model has no history.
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
    figure = figures.lifetime_sparsity(np.array(steps), frequency, boost, band)
    figures.save(figure, files.join(folder, f"lifetime_sparsity{suffix}.png"))


def _recover_transforms(subject: Subject) -> dict[str, float]:
    warped = data.affine_digits(subject.stored, seed=0, passes=_LABELS_PER_EXAMPLE)
    images = subject.preprocessing.apply(warped)
    outputs = codes.encode(subject.run.model, images, ["latent", "mask", "support"])
    parameters = dataclasses.asdict(warped.transforms)
    scores = probes.linear_recovery(outputs, np.stack(list(parameters.values()), axis=1))
    return {name: round(float(score), 4) for name, score in zip(parameters, scores, strict=True)}


def _accuracy_curves(subject: Subject) -> tuple[str, dict[str, np.ndarray]]:
    """By the model's own classifier, or else an SVM fitted on untransformed digits."""
    run, source = subject.run, subject.source
    evaluator = Evaluator(run, source, Classifier())
    name, svm = f"{subject.caption}, own classifier", None
    if not has_own_classifier(run, source):
        labelled = source.train.take(slice(_LABELS_PER_EXAMPLE * len(subject.images)))
        _, svm, _ = evaluator.fitted("latent", subject.preprocessing.apply(labelled))
        name = f"{subject.caption}, SVM on {len(labelled):,} labels"

    digits = subject.stored.read(slice(None))

    def accuracy(fields: Sequence[str], amount: float) -> float:
        identity = data.AffineTransforms(*np.array([0.0, 0, 1, 1, 0, 0]))
        images = data.warp(
            digits, dataclasses.replace(identity, **dict.fromkeys(fields, np.array(amount)))
        )
        images = 1 - images if subject.preprocessing.invert else images
        outputs = run.model.activations(images, ["latent", "scores"])
        scores = svm(outputs["latent"].reshape(len(images), -1)) if svm else outputs["scores"]
        return float(np.mean(scores.argmax(axis=1) == subject.stored.labels))

    return name, {
        kind: np.array([accuracy(fields, amount) for amount in amounts])
        for kind, (fields, amounts) in _TRANSFORMS.items()
    }


def draw_all(
    subjects: Sequence[Subject], folder: str, always_nest: bool = False
) -> dict[str, dict[str, Any]]:
    """Draws each run, in a folder of its own if there are several, and then their comparison."""
    nest = always_nest or len(subjects) > 1
    if len({subject.name for subject in subjects}) < len(subjects):
        for number, subject in enumerate(subjects, 1):
            subject.name += f"-{number}"
    measures = {
        subject.name: draw_run(subject, files.join(folder, subject.name) if nest else folder)
        for subject in subjects
    }
    draw_comparison(subjects, folder)
    files.write_json(files.join(folder, "equivariance.json"), measures)
    return measures
