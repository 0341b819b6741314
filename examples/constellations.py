"""Groups points into the shapes that they came from, with object capsules and no labels.

    python examples/constellations.py

An example has the corners of up to two squares and a triangle, each turned, scaled and moved.
The task is that of Kosiorek and others (2019). It runs under any Keras backend.
"""

import argparse
import json
import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import scipy.optimize
from keras import ops
from sklearn.cluster import AgglomerativeClustering

from capsules.backend import Tensor
from capsules.scae import ObjectCaps, SetTransformer, objects, sparsity

SQUARE, TRIANGLE = [(1, 1), (1, 3), (3, 1), (3, 3)], [(1, 2), (3, 1), (3, 3)]
CORNERS = np.array(SQUARE + SQUARE + TRIANGLE) @ [1, 1j]  # As complex numbers.
SHAPE_OF = np.repeat([0, 1, 2], [4, 4, 3])
SHAPES, VOTES = 3, 4


def drawn(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffled points [N, 11, 2], whether each is present [N, 11], and its shape [N, 11]."""
    size = (count, SHAPES)
    turn, scale = np.exp(1j * rng.uniform(-np.pi / 2, np.pi / 2, size)), rng.uniform(1, 4, size)
    move = rng.uniform(0, 24, (*size, 2)) @ [1, 1j] / scale
    order = rng.permuted(np.tile(np.arange(len(CORNERS)), (count, 1)), axis=1)
    shapes = SHAPE_OF[order]
    own = np.arange(count)[:, None], shapes
    points = CORNERS[order] * (turn * scale)[own] + move[own]
    return np.stack([points.real, points.imag], axis=2), (rng.random(size) < 0.5)[own], shapes


def examples(rng: np.random.Generator, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (x, y, present) [N, 11, 3], with x and y from about −1 to 1, and the shapes."""
    usual = drawn(np.random.default_rng(0), 3200)[0]
    while True:
        points, is_present, shapes = drawn(rng, count)
        points = 2 * (points - usual.min()) / np.ptp(usual) - 1
        yield np.dstack([points, is_present]).astype("float32"), shapes


class Constellations(keras.Model):
    """Returns the capsule [B, 11] that wins each point."""

    def __init__(self, steps: int, authors_loss: bool) -> None:
        super().__init__()
        self.steps, self.authors_loss = steps, authors_loss
        self.summarize = SetTransformer(SHAPES, 32, width=32, num_blocks=2, num_heads=4)
        self.capsules = ObjectCaps(VOTES, similarity=True)
        self.seed = keras.random.SeedGenerator()

    def build(self, input_shape: Any) -> None:
        self.summarize.build([(None, len(CORNERS), 2), (None, len(CORNERS))])
        self.capsules.build((None, SHAPES, 32))
        self.progress = self.add_weight((), "zeros", trainable=False)
        # The capsules start by looking at different points, with votes near the middle.
        self.summarize.queries.assign(5 * self.summarize.queries)
        for output in (self.capsules.describe, self.capsules.deform):
            output.kernel.assign(output.kernel / 10)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        points, is_present, noise = inputs[..., :2], inputs[..., 2], None
        if training:
            shape = (ops.shape(inputs)[0], SHAPES, 1 + VOTES)
            noise = keras.random.uniform(shape, -2, 2, seed=self.seed)
            self.progress.assign_add(1 / self.steps)
        found = self.capsules(self.summarize([4 * points, is_present]), noise=noise)
        presences = ops.exp(ops.max(found["log_presences"], axis=2))  # [B, 3]

        def each_vote(x: Tensor) -> Tensor:
            return ops.reshape(x, [-1, 1, SHAPES * VOTES])

        if self.authors_loss:
            weights, scales = each_vote(found["log_presences"]), each_vote(found["scales"])
            combined, rigidity = ops.sum, 10
        else:
            # With a scale and a presence for each vote, capsules settle for blobs or lone points.
            weights = each_vote(ops.repeat(-ops.softplus(-found["logits"]), VOTES, axis=1))
            scales = 0.08 * (0.03 / 0.08) ** ops.minimum(self.progress / 0.7, 1)
            # Only a point's best vote counts, so that two capsules gain nothing by sharing a shape.
            combined, rigidity = ops.max, 1000

        # Any vote may explain any point. A vote is the translation of its matrix.
        x, y = (each_vote(found["votes"][:, :, entry]) for entry in (2, 5))
        distances = ops.square(points[..., :1] - x) + ops.square(points[..., 1:] - y)
        scores = weights + objects.log_normal(distances, scales, 2)  # [B, 11, 12]
        explained = combined(ops.exp(scores), 2) + objects.DUMMY_WEIGHT * objects.DUMMY_DENSITY
        likelihood = ops.log(explained / (ops.sum(ops.exp(weights), 2) + objects.DUMMY_WEIGHT))
        winners = ops.argmax(scores, axis=2) // VOTES

        # A capsule that wins one point alone should be absent, and one that wins more present.
        wins = ops.sum(ops.one_hot(winners, SHAPES) * is_present[..., None], axis=1)
        surprise = ops.softplus(ops.where(wins > 1, -found["logits"], found["logits"]))
        losses = (
            -ops.sum(is_present * likelihood, axis=1)
            + rigidity * ops.sum(found["deformations"], axis=1)
            + 10 * ops.mean(ops.where(wins > 0, surprise, 0), axis=1)
        )
        if self.authors_loss:
            losses += sparsity.prior_within(presences, 1.5)
            losses += sparsity.prior_between(presences, clusters=2, batch=32)
        self.add_loss(ops.mean(losses))
        return winners


def wrongly_grouped(groups: np.ndarray, shapes: np.ndarray, is_present: np.ndarray) -> float:
    """The share of present points, with groups matched to shapes in each example."""
    right = 0
    for found, true, counted in zip(groups, shapes, is_present, strict=True):
        counts = np.zeros((SHAPES, SHAPES))
        np.add.at(counts, (found[counted], true[counted]), 1)
        right += counts[scipy.optimize.linear_sum_assignment(counts, maximize=True)].sum()
    return float(1 - right / is_present.sum())


def by_distance(inputs: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """The control: Ward's clustering, which is told how many shapes there are."""
    groups, is_present = np.zeros_like(shapes), inputs[..., 2] > 0
    for found, points, true, counted in zip(groups, inputs, shapes, is_present, strict=True):
        if count := len(set(true[counted])):
            found[counted] = AgglomerativeClustering(count).fit_predict(points[counted, :2])
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--authors_loss", action="store_true", help="In place of ours.")
    parser.add_argument("--examples", type=int, default=3200, help="How many to score.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validate", action="store_true", help="Score other examples, to tune.")
    flags = parser.parse_args()

    keras.utils.set_random_seed(flags.seed)
    model, started = Constellations(flags.steps, flags.authors_loss), time.perf_counter()
    rate = keras.optimizers.schedules.CosineDecay(0.002, flags.steps, 0.01)
    adam = keras.optimizers.Adam(rate, beta_2=0.99, global_clipnorm=10)
    is_worth_compiling = keras.backend.backend() == "tensorflow" and flags.steps > 1000
    model.compile(adam, jit_compile=is_worth_compiling or "auto")
    batches = examples(np.random.default_rng([1, flags.seed]), flags.batch_size)
    model.fit(((x,) for x, _ in batches), steps_per_epoch=flags.steps, shuffle=False, verbose=2)
    seconds = round(time.perf_counter() - started)

    inputs, shapes = next(examples(np.random.default_rng([2, flags.validate]), flags.examples))
    guesses = {
        "capsules": model.predict(inputs, batch_size=800, verbose=0),
        "by_distance": by_distance(inputs, shapes),
        "one_group": np.zeros_like(shapes),
    }
    wrong = {name: wrongly_grouped(g, shapes, inputs[..., 2] > 0) for name, g in guesses.items()}
    print(json.dumps(vars(flags) | {"seconds": seconds, "wrongly_grouped": wrong}))


if __name__ == "__main__":
    main()
