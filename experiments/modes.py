"""The conditions that `train` knows, and their sizes. A new model family is one more entry."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Preset:
    """A size and a length of run. Its `model`, if it has one, takes the place of the mode's."""

    batch_size: int
    max_steps: int
    save_step: int
    model: str | None = None
    svm_gamma: float | str | None = None


PRESETS = {
    "paper": Preset(batch_size=128, max_steps=30_000, save_step=500),
    "small": Preset(batch_size=64, max_steps=8_000, save_step=500),
    "tiny": Preset(batch_size=32, max_steps=1200, save_step=400),
    "framed": Preset(64, max_steps=12_000, save_step=2000, model="FramedCaps", svm_gamma="scale"),
}


@dataclasses.dataclass(frozen=True)
class Mode:
    """One condition.

    Attributes:
        model: The name of a model in `capsules`.
        sizes: Its settings for each preset that it has.
        hparams: Its settings for every preset.
        classes_setting: The setting that takes the number of classes, if it is supervised.
        svm_gamma: The default γ of an SVM on its codes of MNIST.
        pad: Its default `--pad`, where that is not the data set's.
        spanning: The presets whose schedule spans the run, so that `decay_steps` is its length.
    """

    model: str
    sizes: Mapping[str, Mapping[str, Any]]
    hparams: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    classes_setting: str | None = None
    svm_gamma: float | str = 0.1
    pad: int | None = None
    spanning: Collection[str] = ()


_CAPSULE_SIZES: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {"conv_channels": 64, "num_prime_capsules": 8},
    "tiny": {
        "conv_channels": 16,
        "num_prime_capsules": 2,
        "prime_stride": 3,
        "decoder_units": (256, 256),
        "start_at_mean": True,
        "learning_rate": 0.003,
    },
}
_UNSUPERVISED_SIZES: dict[str, dict[str, Any]] = _CAPSULE_SIZES | {"framed": {}}
# Under upstream's weight, reconstruction outweighs the margin loss for all of a short run.
_SUPERVISED_SIZES: dict[str, dict[str, Any]] = _CAPSULE_SIZES | {
    "small": _CAPSULE_SIZES["small"]
    | {"balance_factor": 0.0005, "learning_rate": 0.003, "decay_rate": 0.1}
}
_CNN_SIZES: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {"conv_channels": (128, 64), "hidden_units": 512},
    "tiny": {"conv_channels": (8, 16), "hidden_units": 64},
}
_GROUP_SIZES: dict[str, dict[str, Any]] = {
    "paper": {
        "capsule_types": (16, 32, 32, 64),
        "conv_channels": (16, 16, 32, 32, 64),
        "angle_units": 32,
        "decoder_units": (512, 1024),
    },
    "small": {},
    "tiny": {"capsule_types": (2, 4), "conv_channels": (8, 16, 32)},
}
_EM_SHORT_RUN = {"conv_kernel_size": 9, "routing": 2, "learning_rate": 0.01}
_EM_SIZES: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": _EM_SHORT_RUN
    | {
        "conv_channels": 128,
        "num_prime_capsules": 8,
        "capsule_types": (8, 16),
    },
    "tiny": _EM_SHORT_RUN | {"num_prime_capsules": 4, "capsule_types": (4,)},
}

MODES = {
    "sparse": Mode("SparseCaps", _UNSUPERVISED_SIZES),
    "dense": Mode("SparseCaps", _UNSUPERVISED_SIZES, {"mask_type": "none", "boosting": False}),
    "supcaps": Mode(
        "SparseCaps",
        _SUPERVISED_SIZES,
        {"mask_type": "label", "boosting": False, "unsupervised": False},
        classes_setting="num_latent_capsules",
        spanning=("small",),
    ),
    # Its features are unbounded, so upstream's γ for capsules does not suit them.
    "cnn": Mode("ConvNet", _CNN_SIZES, classes_setting="num_classes", svm_gamma="scale"),
    "group": Mode(
        "GroupCapsNet",
        _GROUP_SIZES,
        classes_setting="num_classes",
        svm_gamma="scale",
        spanning=_GROUP_SIZES,
    ),
    # Its paper leaves MNIST unpadded, which makes a third as many votes.
    "em": Mode(
        "MatrixCapsNet",
        _EM_SIZES,
        classes_setting="num_classes",
        svm_gamma="scale",
        pad=0,
        spanning=_EM_SIZES,
    ),
}
