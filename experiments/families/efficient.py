"""Efficient-CapsNet."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from experiments.families.family import Family, Mode, Preset, Settings, small, tiny

if TYPE_CHECKING:
    import data

_SHORT_RUN = {"decay": "cosine", "decay_rate": 0.01}
_SMALL = _SHORT_RUN | {"learning_rate": 0.002}
_TINY = {"conv_channels": (8, 16, 16, 64), "decoder_units": (64, 128), "learning_rate": 0.005}
_PRESETS = {
    "small": small(_SMALL, max_steps=12_000, save_step=2000, spans_run=True),
    "paper": Preset({}, batch_size=16, max_steps=562_500, save_step=3750),  # 150 epochs of MNIST.
    "tiny": tiny(_SHORT_RUN | _TINY, spans_run=True),
}
_DIGIT_SIDE, _PAIR_SIDE, _OBJECT_SIDE = 28, 36, 48
_NORB: Settings = {"size": (64, 64), "crop": (_OBJECT_SIDE, _OBJECT_SIDE)}
_PAIRS_EPOCH = 600_000 // 16


class Efficient(Family):
    model = "EfficientCapsNet"
    summary = "Efficient-CapsNet: a small classifier with self-attention routing, with labels."
    modes = {"efficient": Mode(_PRESETS, classes_setting="num_classes")}
    pad = 0

    def preprocessing(
        self, source: data.Source, hparams: Settings, **asked: Any
    ) -> data.Preprocessing:
        """The model shifts and relights its images itself."""
        from data.source import Family as Kind

        if asked["shift"] is None and not asked["pad"]:
            asked["shift"] = 0
        usual = super().preprocessing(source, hparams, **asked)
        if source.family is Kind.SMALLNORB and asked["image_size"] is None:
            return dataclasses.replace(usual, jitter=False, **_NORB)
        return usual

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        """Whichever of the authors' three networks is nearest to these images."""
        from capsules.efficient.hparams import MULTIMNIST, SMALLNORB, EfficientHParams

        side = min(preprocessing.input_shape[:2])
        if len(hparams["conv_channels"]) != len(EfficientHParams.conv_strides):
            return {}
        if not preprocessing.digits:
            augment = "light" if preprocessing.crop else "objects"  # A random crop shifts them.
            augment = "none" if preprocessing.jitter else augment
            return SMALLNORB | {"augment": augment} if side >= _OBJECT_SIDE else {}
        if side <= _DIGIT_SIDE:  # Its augmentation takes the ground to be black.
            return {} if preprocessing.invert else {"augment": "digits"}
        if preset == "paper" and side == _PAIR_SIDE:
            return MULTIMNIST | {"decay_steps": _PAIRS_EPOCH}
        # The authors' depthwise kernel would leave out the last rows and columns of the grid.
        return MULTIMNIST | {"prime_kernel_size": None}
