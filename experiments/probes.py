"""Questions put to a trained model, answered in arrays."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from capsules import SparseCaps, SparseMask
from capsules.base import ImageModel

Outputs = dict[str, np.ndarray]

_INFERENCE_BYTES = 3 * 2**30
_LARGEST_BATCH = 256
_LEAST_WINS = 100


def batch_size_for(model: ImageModel) -> int:
    """A batch that is large enough to be fast, and small enough for large images."""
    per_image = model.training_bytes(model.image_shape, 1) - model.training_bytes(
        model.image_shape, 0
    )
    return max(1, min(_LARGEST_BATCH, _INFERENCE_BYTES // per_image))


def masks_of(model: ImageModel) -> dict[str, SparseMask]:
    """The masks from the lowest, by the suffix of their layer's outputs. The top's is empty."""
    levels = model.levels() if isinstance(model, SparseCaps) else {}
    return {suffix: mask for suffix, (_, mask) in levels.items()}


def supports_by_layer(model: ImageModel, outputs: Outputs, caption: str) -> Outputs:
    suffixes = list(masks_of(model))
    return {
        f"{caption}, layer {number}" if suffixes[1:] else caption: outputs[f"support{suffix}"]
        for number, suffix in enumerate(suffixes, 1)
    }


def outputs_of(model: ImageModel, images: np.ndarray) -> Outputs:
    """Everything that the model says of a few images."""
    names = [name for name in model.activation_names if not name.startswith("coupling")]
    return model.activations(images, names, batch_size_for(model))


def top_capsule(outputs: Outputs) -> np.ndarray:
    """The capsule [N] that the mask favours; among equals, the best supported."""
    if "mask" not in outputs:
        return np.linalg.norm(outputs["latent"], axis=2).argmax(axis=1)
    is_favoured = outputs["mask"] == outputs["mask"].max(axis=1, keepdims=True)
    return np.where(is_favoured, outputs["support"], -np.inf).argmax(axis=1)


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


def sweep_smoothness(sweeps: np.ndarray) -> float:
    """The mean cosine between successive changes along sweeps [..., steps, H, W, C].

    It is 1 where the picture keeps changing in the same way, and 0 for unrelated changes.
    """
    changes = np.diff(sweeps.reshape(-1, sweeps.shape[-4], np.prod(sweeps.shape[-3:])), axis=1)
    changes /= np.maximum(np.linalg.norm(changes, axis=2, keepdims=True), 1e-12)
    return float((changes[:, 1:] * changes[:, :-1]).sum(axis=2).mean())


def linear_recovery(outputs: Outputs, parameters: np.ndarray) -> np.ndarray:
    """R² [K] with which the top capsule's atoms give each of the parameters [N, K].

    Each capsule has its own linear map, fitted on the even images that it wins and scored
    on the odd ones. A capsule that wins too few predicts the mean.
    """
    winner = top_capsule(outputs)
    atoms = outputs["latent"][np.arange(len(winner)), winner]  # [N, D]
    is_fitted = np.arange(len(winner)) % 2 == 0
    predicted = np.tile(parameters[is_fitted].mean(axis=0), (len(winner), 1))
    for capsule in np.unique(winner):
        wins = winner == capsule
        if wins.sum() >= _LEAST_WINS:
            linear = make_pipeline(StandardScaler(), RidgeCV(alpha_per_target=True))
            linear.fit(atoms[wins & is_fitted], parameters[wins & is_fitted])
            predicted[wins] = linear.predict(atoms[wins])
    return r2_score(parameters[~is_fitted], predicted[~is_fitted], multioutput="raw_values")
