"""What a model of views is shown, and what it takes to be alike."""

import numpy as np
import tensorflow as tf
from sklearn.neighbors import NearestNeighbors

from capsules.views import augment
from experiments.probing import plots, probes
from experiments.probing.subject import Subject

_COLUMNS = 12


def draw_run(subject: Subject, folder: str) -> None:
    _draw_views(subject, folder)
    if len(subject.images) > 1:
        _draw_neighbours(subject, folder)
    if subject.model.hparams.is_masked:
        _draw_owned(subject, folder)


def _draw_views(subject: Subject, folder: str) -> None:
    hparams, generator = subject.model.hparams, np.random.default_rng(0)
    squares = augment.squared(tf.constant(subject.images[subject.shown()]), hparams.square_side)
    views, strengths = [squares], {"mild": augment.MILD, "strong": augment.STRONG}
    labels = [name for name in strengths for _ in range(4)]
    for name in labels:
        noise = generator.uniform(-1, 1, (len(squares), subject.model.noise_size))
        settings = strengths[name], hparams.orientation, hparams.distortions
        views.append(augment.random_view(squares, tf.constant(noise, tf.float32), *settings))
    title = f"Views that are trained to share a code (orientation: {hparams.orientation})"
    figure = plots.image_grid(np.stack(views, axis=1), title, column_labels=["image", *labels])
    plots.save(figure, folder, "views.png")


def _draw_neighbours(subject: Subject, folder: str) -> None:
    codes = subject.outputs["latent"].reshape(len(subject.images), -1)
    count, shown = min(_COLUMNS, len(codes)) - 1, subject.shown()
    nearest = NearestNeighbors(n_neighbors=count, metric="cosine").fit(codes).kneighbors()[1]
    figure = plots.image_grid(
        subject.images[np.c_[shown, nearest[shown]]],
        f"Nearest codes ({subject.caption})\namong {subject.which_images}",
        column_labels=["image", *map(str, range(1, count + 1))],
    )
    plots.save(figure, folder, "neighbours.png")


def _draw_owned(subject: Subject, folder: str) -> None:
    """The images come in random order, so each row is a fair sample."""
    owners, capsules = probes.top_capsule(subject.outputs), subject.outputs["mask"].shape[1]
    cells = np.ones((capsules, _COLUMNS, *subject.images.shape[1:]), np.float32)
    for capsule in range(capsules):
        owned = subject.images[owners == capsule][:_COLUMNS]
        cells[capsule, : len(owned)] = owned
    counts = np.bincount(owners, minlength=capsules)
    figure = plots.image_grid(
        cells,
        f"A random sample of what each capsule owns ({subject.caption})\n"
        f"and how many, of {subject.which_images}",
        [f"{capsule} ({count})" for capsule, count in enumerate(counts)],
    )
    plots.save(figure, folder, "owned_images.png")
