"""Accuracy under attack, and the checks on it."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
from sklearn.metrics import roc_auc_score

import capsules
import data
from capsules.base import ImageModel
from experiments.attacks import methods
from experiments.attacks.methods import Victim
from experiments.probing import streaming
from experiments.scoring.result import OWN_CLASSIFIER, Row

ATTACKS = {"noise": "Noise", "fgsm": "FGSM", "pgd": "PGD", "transfer": "Transfer", "worst": "Worst"}
# Any image can become any other, so an attack that works leaves no answer right.
UNBOUNDED = 1.0

_STAND_IN_STEPS, _STAND_IN_BATCH = 500, 64
_LARGEST_BATCH = 128
_LEAST_FOOLED = 10
_LOGIT_SPREAD = 5
_SLACK = 0.02  # Of accuracy, before a difference counts as a sign of masked gradients.


def victim_of(model: ImageModel, labelled: data.Split, own_classes: int = 0) -> Victim:
    """The model's own classifier if it has `own_classes`, and else a linear one on its codes."""
    assert labelled.labels is not None
    batch_size = min(_LARGEST_BATCH, streaming.batch_size_for(model, labelled.image_shape))
    if not own_classes:
        latent = streaming.encode(model, labelled, ["latent"])["latent"]
        return Victim.logistic(
            lambda x: model.encoder_outputs(x)["latent"], latent, labelled.labels, batch_size
        )
    # Lengths and activations lie close together. Spread like logits, the nearest rival stands out.
    scores = streaming.encode(model, labelled.take(slice(_LARGEST_BATCH)), ["scores"])["scores"]
    gain = _LOGIT_SPREAD / (float(scores.std()) or 1)
    return Victim(
        lambda images: gain * model.encoder_outputs(images)["scores"][:, :own_classes],
        np.arange(own_classes),
        OWN_CLASSIFIER,
        batch_size,
    )


def pixel_victim(labelled: data.Split) -> Victim:
    assert labelled.labels is not None
    return Victim.logistic(lambda images: images, labelled.read(slice(None)), labelled.labels)


def stand_in_cnn(labelled: data.Split, classes: int, seed: int) -> ImageModel:
    """A small CNN to transfer examples from, for a user who has trained none."""
    keras.utils.set_random_seed(seed)
    model = capsules.ConvNet(
        num_classes=classes, conv_channels=(8, 16), hidden_units=64, padding="same"
    )
    epochs = min(20, _STAND_IN_STEPS * _STAND_IN_BATCH // len(labelled) + 1)
    model.fit(labelled.read(slice(None)), labelled.labels, _STAND_IN_BATCH, epochs, verbose=0)
    return model


@dataclasses.dataclass
class Trial:
    """Some test images, and the examples that a CNN's gradients make of them."""

    images: np.ndarray
    labels: np.ndarray
    cnn: Victim
    steps: int
    seed: int
    _transferred: dict[float, np.ndarray] = dataclasses.field(default_factory=dict)

    def _pgd(self, victim: Victim, epsilon: float, stop_when_fooled: bool = True) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        return methods.pgd(
            victim, self.images, self.labels, epsilon, self.steps, rng, stop_when_fooled
        )

    def _altered(self, victim: Victim, epsilon: float) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(self.seed)
        altered = {
            "noise": methods.random_signs(self.images, epsilon, rng),
            "fgsm": methods.fgsm(victim, self.images, self.labels, epsilon),
            "pgd": self._pgd(victim, epsilon),
        }
        if victim is self.cnn:
            return altered
        if epsilon not in self._transferred:
            # An example that only just fools one model seldom fools another.
            self._transferred[epsilon] = self._pgd(self.cnn, epsilon, stop_when_fooled=False)
        return altered | {"transfer": self._transferred[epsilon]}

    def row(self, victim: Victim, epsilon: float, model: ImageModel | None) -> Row:
        """Accuracy under each attack. `worst` counts the images that survive them all."""
        is_right = {"clean": victim.is_right(self.images, self.labels)}
        altered = self._altered(victim, epsilon)
        is_right |= {name: victim.is_right(x, self.labels) for name, x in altered.items()}
        is_right["worst"] = np.all(list(is_right.values()), axis=0)
        row: Row = {"classifier": victim.head, "epsilon": epsilon}
        row |= {name: float(x.mean()) for name, x in is_right.items()}
        fooled = is_right["clean"] & ~is_right["pgd"]
        can_draw = model is not None and "reconstruction" in model.activation_names
        if model is not None and can_draw and fooled.sum() >= _LEAST_FOOLED:
            clean = _errors(model, self.images)
            for name in ("pgd", "noise"):
                row[f"{name}_auc"] = detection_auc(clean, _errors(model, altered[name][fooled]))
        return row


def _errors(model: ImageModel, images: np.ndarray) -> np.ndarray:
    return streaming.activations(model, images, ["error"])["error"]


def detection_auc(clean: np.ndarray, altered: np.ndarray) -> float:
    """The chance that an altered image has a larger error than a clean one."""
    is_altered = np.arange(len(clean) + len(altered)) >= len(clean)
    return round(float(roc_auc_score(is_altered, np.concatenate([clean, altered]))), 4)


def masking_signs(rows: Sequence[Row]) -> list[str]:
    """Signs that gradients mislead the attack (Athalye, Carlini and Wagner, 2018)."""
    signs = []
    for row in rows:
        where = f"{row['model']}, ε = {row['epsilon']:g}"
        if row["epsilon"] == UNBOUNDED and row["pgd"] > _SLACK:
            signs.append(f"{where}: PGD leaves {row['pgd']:.1%} right, where none should be.")
        signs += [
            f"{where}: {ATTACKS[name]} leaves {row[name]:.1%} right, and PGD {row['pgd']:.1%}."
            for name in ("noise", "fgsm", "transfer")
            if row.get(name, 1) < row["pgd"] - _SLACK
        ]
    return signs
