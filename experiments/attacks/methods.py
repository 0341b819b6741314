"""FGSM and PGD against a classifier on a model's codes. Images are [N, H, W, C] in [0, 1].

FGSM is from Goodfellow, Shlens and Szegedy (2015), and PGD from Madry et al. (2018).
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

# From images [B, H, W, C] to features [B, ...], differentiably.
Encoder = Callable[[tf.Tensor], tf.Tensor]

# In units of ε / steps, so that PGD can cross its box, of side 2ε, from any start.
_PGD_REACH = 2.5


class Victim:
    """A classifier that gradients pass through.

    Args:
        logits: From images [B, H, W, C] to [B, classes].
        classes: The class index of each logit.
        head: What results call it.
        batch_size: How many images to hold at once.
    """

    def __init__(self, logits: Encoder, classes: np.ndarray, head: str, batch_size: int) -> None:
        self.logits, self.classes, self.head, self.batch_size = logits, classes, head, batch_size
        self._logits = tf.function(logits, autograph=False, reduce_retracing=True)
        self._probe = tf.function(self._trace_probe, autograph=False, reduce_retracing=True)

    @classmethod
    def logistic(
        cls, encoder: Encoder, features: np.ndarray, labels: np.ndarray, batch_size: int = 128
    ) -> "Victim":
        """An encoder under multinomial logistic regression, fitted to its `features` [N, ...]."""
        features = features.reshape(len(features), -1).astype(np.float64)
        # One scale for all, since scaling each feature would magnify those that hardly vary.
        mean, scale = features.mean(axis=0), np.sqrt(features.var(axis=0).mean()) or 1.0
        head = LogisticRegression(alpha=10, max_iter=2000).fit((features - mean) / scale, labels)
        kernel, bias = head.coef_.T / scale, head.intercept_
        if len(head.classes_) == 2:  # scikit-learn then keeps the second class's logit alone.
            kernel, bias = np.pad(kernel, [(0, 0), (1, 0)]), np.pad(bias, (1, 0))
        mean, kernel, bias = (x.astype(np.float32) for x in (mean, kernel, bias))

        def logits(images: tf.Tensor) -> tf.Tensor:
            return (tf.reshape(encoder(images), [-1, len(mean)]) - mean) @ kernel + bias

        return cls(logits, head.classes_, "logistic", batch_size)

    def _trace_probe(self, images: tf.Tensor, is_true: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            logits = self.logits(images)
            # Cross-entropy rises with this, but its gradient rounds to 0 for a confident answer.
            rivals = tf.reduce_logsumexp(tf.where(is_true, -np.inf, logits), axis=1)
            loss = rivals - tf.reduce_sum(tf.where(is_true, logits, 0.0), axis=1)
        gradient = tape.gradient(loss, images, unconnected_gradients="zero")
        return logits, tf.sign(tf.where(tf.math.is_nan(gradient), 0.0, gradient))

    def _batches(self, count: int) -> list[slice]:
        return [slice(start, start + self.batch_size) for start in range(0, count, self.batch_size)]

    def is_right(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = [self._logits(images[part]) for part in self._batches(len(images))]
        return self.classes[np.concatenate(logits).argmax(axis=1)] == labels

    def probe(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each answer is right [N], and the sign of the loss's gradient [N, H, W, C]."""
        is_true = labels[:, None] == self.classes
        parts = [self._probe(images[part], is_true[part]) for part in self._batches(len(images))]
        logits, signs = map(np.concatenate, zip(*parts, strict=True))
        return self.classes[logits.argmax(axis=1)] == labels, signs


def _within(altered: np.ndarray, images: np.ndarray, epsilon: float) -> np.ndarray:
    return altered.clip(images - epsilon, images + epsilon).clip(0, 1).astype(np.float32)


def random_signs(images: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """The control: a change as large as FGSM's, in a random direction."""
    return _within(images + epsilon * rng.choice([-1, 1], images.shape), images, epsilon)


def fgsm(victim: Victim, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """One step of ε along the sign of the gradient."""
    return _within(images + epsilon * victim.probe(images, labels)[1], images, epsilon)


def pgd(
    victim: Victim,
    images: np.ndarray,
    labels: np.ndarray,
    epsilon: float,
    steps: int,
    rng: np.random.Generator,
    stop_when_fooled: bool = True,
) -> np.ndarray:
    """Small steps along the sign of the gradient, from a random start, all within ±ε."""
    altered = _within(images + rng.uniform(-epsilon, epsilon, images.shape), images, epsilon)
    going = np.arange(len(images))
    for _ in range(steps):
        is_right, signs = victim.probe(altered[going], labels[going])
        if stop_when_fooled:
            going, signs = going[is_right], signs[is_right]
        if not len(going):
            break
        moved = altered[going] + _PGD_REACH * epsilon / steps * signs
        altered[going] = _within(moved, images[going], epsilon)
    return altered
