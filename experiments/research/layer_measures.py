"""How each routed layer of a trained capsule model behaves."""

import numpy as np
import scipy.stats
import tensorflow as tf

from capsules import SparseCaps, length, reconstruction_loss
from experiments.probing import probes, streaming
from experiments.scoring.result import Row


def routing_entropy(coupling: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The entropy [N] of couplings [N, I, L] over L: 1 if uniform, and 0 if all go to one parent.

    Inputs count by their weights [N, I], since a masked input's couplings are uniform and idle.
    """
    entropy = scipy.stats.entropy(coupling.astype(np.float64) + 1e-30, axis=2)
    total = np.maximum(weights.sum(axis=1), 1e-30)
    return (weights * entropy).sum(axis=1) / total / np.log(coupling.shape[2])


def _batch_measures(model: SparseCaps, images: np.ndarray) -> dict[str, np.ndarray]:
    outputs = model.activations(images, model.activation_names)
    is_squashed = model.stack.is_squashed
    weights = length(model.primary_caps(model.conv(images))).numpy() if is_squashed else np.ones(0)
    measures = {}
    for suffix in model.levels():
        own = {name: outputs[name + suffix] for name in ("coupling", "support", "mask", "scores")}
        # Other capsules' couplings carry their child's activation already.
        weights = weights if is_squashed else own["coupling"].sum(axis=2)
        measures[f"entropy{suffix}"] = routing_entropy(own["coupling"], weights)
        measures[f"winner{suffix}"] = probes.top_capsule(own)
        weights = own["mask"] * own["scores"]
    return measures


def gradient_norms(model: SparseCaps, images: np.ndarray) -> list[float]:
    """Of the reconstruction loss, for each routed layer's W, from the lowest."""
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(reconstruction_loss(images, model(images)["reconstruction"]))
    gradients = tape.gradient(loss, [layer.kernel for layer, _ in model.levels().values()])
    return [float(tf.norm(gradient)) for gradient in gradients]


def measure_layers(model: SparseCaps, images: np.ndarray) -> list[Row]:
    """One row for each routed layer, from the lowest. A capsule that wins no image is dead."""
    size = streaming.batch_size_for(model, images.shape[1:])
    batches = [_batch_measures(model, images[i : i + size]) for i in range(0, len(images), size)]
    merged = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    rows = []
    for suffix, norm in zip(model.levels(), gradient_norms(model, images[:size]), strict=True):
        wins = np.bincount(merged[f"winner{suffix}"], minlength=model.hparams.num_latent_capsules)
        rows.append(
            {
                "routing_entropy": round(float(merged[f"entropy{suffix}"].mean()), 4),
                "dead_capsules": int(np.sum(wins == 0)),
                "least_wins": round(wins.min() / len(images), 4),
                "most_wins": round(wins.max() / len(images), 4),
                "gradient_norm": float(f"{norm:.3g}"),
            }
        )
    return rows
