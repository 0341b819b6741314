"""Questions put to a trained model, answered in arrays."""

import numpy as np

from capsules.base import ImageModel
from capsules.outputs import Role
from experiments.probing import streaming
from experiments.probing.streaming import Outputs


def supports_by_layer(model: ImageModel, outputs: Outputs, caption: str) -> Outputs:
    suffixes = list(model.sparse_masks())
    return {
        f"{caption}, layer {number}" if suffixes[1:] else caption: outputs[f"support{suffix}"]
        for number, suffix in enumerate(suffixes, 1)
    }


def outputs_of(model: ImageModel, images: np.ndarray) -> Outputs:
    """Everything that the model says of a few images."""
    names = model.names_of(Role.CODE, Role.SCORES, Role.DETAIL)
    return streaming.activations(model, images, names)


def finite_outputs_of(model: ImageModel, images: np.ndarray) -> Outputs:
    """As `outputs_of`, for a model that may have diverged. Raises FloatingPointError if so."""
    outputs = outputs_of(model, images)
    if not all(np.isfinite(value).all() for value in outputs.values()):
        raise FloatingPointError
    return outputs


def draws_capsules(model: ImageModel) -> bool:
    """Whether its decoder has learned to draw from a few capsules at a time."""
    return model.can_decode and bool(model.sparse_masks())


def top_capsule(outputs: Outputs) -> np.ndarray:
    """The capsule [N] that the mask favours; among equals, the best supported."""
    if "mask" not in outputs:
        return np.linalg.norm(outputs["latent"], axis=2).argmax(axis=1)
    is_favoured = outputs["mask"] == outputs["mask"].max(axis=1, keepdims=True)
    return np.where(is_favoured, outputs["support"], -np.inf).argmax(axis=1)


def wins_by_class(outputs: Outputs, labels: np.ndarray, classes: int) -> np.ndarray:
    """How often each capsule is top, for the labels [N] or [N, objects]: [classes, L]."""
    counts = np.zeros((classes, outputs.get("mask", outputs["latent"]).shape[1]), int)
    np.add.at(counts, (labels.reshape(len(labels), -1), top_capsule(outputs)[:, None]), 1)
    return counts


def each_capsule_alone(model: ImageModel, latent: np.ndarray) -> np.ndarray:
    """What the decoder draws from each capsule of [N, L, D] alone: [N, L, H, W, C]."""
    count, capsules, atoms = latent.shape
    alone = np.eye(capsules)[None, :, :, None] * latent[:, None]  # [N, L, L, D]
    return model.decode(alone.reshape(-1, capsules, atoms)).reshape(
        count, capsules, *model.image_shape
    )


def atom_sweeps(model: ImageModel, outputs: Outputs, index: int, steps: int) -> np.ndarray:
    """Moves each atom of one image's top capsule in turn: [D, steps, H, W, C].

    An atom moves by up to three of its standard deviations over all the images, so that
    models whose codes differ in scale can be compared.
    """
    latent, capsule = outputs["latent"], top_capsule(outputs)[index]
    atoms = latent.shape[2]
    moves = np.diag(latent[:, capsule].std(axis=0))[:, None] * np.linspace(-3, 3, steps)[:, None]
    codes = np.tile(latent[index], (atoms, steps, 1, 1))  # [D, steps, L, D]
    codes[:, :, capsule] += moves
    masked = codes * outputs["mask"][index, :, None]
    return model.decode(masked.reshape(-1, *latent.shape[1:])).reshape(
        atoms, steps, *model.image_shape
    )
