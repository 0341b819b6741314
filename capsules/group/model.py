"""The group equivariant capsule network."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import backend
from capsules.backend import Tensor, constant, dtype_of, to_numpy, uniform_at
from capsules.base import ImageModel, Tensors
from capsules.group import window
from capsules.group.aggregation import GroupCaps
from capsules.group.convolution import PoseConv
from capsules.group.decoder import PoseDecoder
from capsules.group.groups import unit
from capsules.group.hparams import GroupHParams
from capsules.group.smoothing import halve, smooth
from capsules.group.sobel import SobelCaps
from capsules.layers import masks
from capsules.layers.losses import CLASS_LOSSES, reconstruction_loss, spread_loss
from capsules.layers.ops import length, widen
from capsules.outputs import RECONSTRUCTION, Output, Role
from capsules.schedules import spread_margin

_CORNERS = ((1, 1), (1, -1), (-1, -1), (-1, 1))


@keras.saving.register_keras_serializable(package="capsules")
class GroupCapsNet(ImageModel):
    """Capsules find poses, and a convolution reads the image as each pose sees it.

    A quarter turn of a square image turns every pose and changes no score, whatever the
    weights. Each stage convolves the features at the poses that enter it, and then halves both
    grids. The last stage takes its whole grid as one block, with a capsule for each class.

    Args:
        **settings: Any field of `capsules.group.hparams.GroupHParams`, and Keras's `name`,
            `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of the class capsules' `pose` [B, classes, 2] and `activation`
        [B, classes], their product `latent`, the convolutions' `features` [B, F] and `logits`
        [B, classes], the chosen head as `scores`, and `reconstruction`. With
        `parts="convolution"`, `latent` is the features as [B, 1, F].
    """

    hparams_class = GroupHParams
    hparams: GroupHParams
    is_format_1 = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams = self.hparams
        self.has_capsules = hparams.parts != "convolution"
        self.has_convolutions = hparams.parts != "capsules"
        self.has_decoder = hparams.remake and self.has_capsules

    def _window_side(self, image_shape: tuple[int, int, int]) -> int:
        return self.hparams.window or self.hparams.window_around(max(image_shape[:2]))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "GroupCapsNet":
        model = super().from_config(config)
        model.is_format_1 = "intake" not in config  # Which every later file has.
        return model

    def build_from_config(self, config: dict[str, Any]) -> None:
        if self.is_format_1:
            self.hparams = self.hparams.as_format_1_meant(config["input_shape"][1:])
        super().build_from_config(config)

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        hparams = self.hparams
        self.side = side = self._window_side(image_shape)
        channels = image_shape[2]
        types = [1, *hparams.capsule_types, hparams.num_classes]

        def built(kind: type, name: str, shape: Any, *arguments: Any, **options: Any) -> Any:
            layer = kind(*arguments, **options, name=name, dtype=self.dtype_policy)
            layer.build(shape)
            return layer

        self.sobel = SobelCaps(hparams.edge_floor, name="sobel", dtype=self.dtype_policy)
        self.sobel.build((None, side, side, 1))
        self.capsule_layers, self.convs, self.norms = [], [], []
        for stage, filters in enumerate(hparams.conv_channels):
            grid, is_last = (None, side >> stage, side >> stage), stage == len(types) - 2
            poses = (*grid, types[stage] if self.has_capsules else 1, 2)
            if self.has_capsules:
                layer = built(
                    GroupCaps,
                    f"capsules_{stage + 1}",
                    (poses, poses[:-1]),
                    types[stage + 1],
                    block_size=side >> stage if is_last else 2,
                    hidden_units=hparams.angle_units,
                    nonlinear=hparams.nonlinear_angles,
                    iterations=hparams.routing,
                    weighting=hparams.weighting,
                    implementation=hparams.implementation,
                )
                if hparams.weighting == "linear":
                    # From α = 1 activations hardly differ, and Adam takes long to raise it.
                    alpha, usual_agreement = 10 if is_last else 4, 0.25 if stage else 0.5
                    layer.routing.alpha.assign(alpha)
                    layer.routing.beta.assign(1 - alpha * usual_agreement)
                self.capsule_layers.append(layer)
            if self.has_convolutions:
                shapes = (*grid, channels), poses
                kernel = hparams.conv_kernel_size, hparams.kernel_form
                self.convs.append(built(PoseConv, f"conv_{stage + 1}", shapes, filters, *kernel))
                norm = keras.layers.BatchNormalization
                options = {"momentum": 0.95, "synchronized": backend.NAME == "tensorflow"}
                self.norms.append(built(norm, f"norm_{stage + 1}", (*grid, filters), **options))
                channels = filters

        features = hparams.hidden_units if self.has_convolutions else 0
        if self.has_convolutions:
            dense = keras.layers.Dense
            self.hidden = built(dense, "hidden", (None, channels), features, "relu")
            self.classifier = built(dense, "classifier", (None, features), hparams.num_classes)
        if self.has_decoder:
            inputs = (None, features + hparams.num_classes), (None, 2)
            self.decoder = built(
                PoseDecoder, "decoder", inputs, side, image_shape[2], hparams.decoder_units
            )

    def _offsets(self, images: Tensor) -> Tensor:
        """Where each image's window lies, from the image's middle: [B, 2]."""
        offsets = window.centre_of_mass(images)
        return offsets if self.hparams.centre else ops.zeros_like(offsets)

    def _jitter(self, images: Tensor) -> Tensor:
        """Centring undoes the data's shifts. These nudges [B, 2] put some variety back."""
        # The step is the seed, so that a resumed run draws the same.
        shape = ops.shape(images)[0], 2
        return uniform_at(self.steps_taken(), shape, self.hparams.window_jitter, dtype_of(images))

    def window_of(self, images: Tensor, nudge: Any = 0) -> Tensor:
        """The square part of each image that the model looks at: [B, S, S, C]."""
        offsets = ops.cast(self._offsets(images), images.dtype) + nudge
        return window.cut(images, offsets, (self.side, self.side))

    def stages(self, images: Tensor, training: bool = False, nudge: Any = 0) -> list[Tensors]:
        """The `poses`, `activations` and `features` that enter each stage, and that leave."""
        features = smooth(self.window_of(images, nudge), self.hparams.smoothing)
        grid = {"features": features}
        if self.has_capsules:
            grey = ops.mean(features, axis=3, keepdims=True)
            grid["poses"], grid["activations"] = self.sobel(grey)
        grids = [grid]
        for stage in range(len(self.hparams.conv_channels)):
            before, grid = grid, {}
            if self.has_capsules:
                grid["poses"], grid["activations"] = self.capsule_layers[stage](
                    (before["poses"], before["activations"]), training=training
                )
            if self.has_convolutions:
                grid["features"] = self._convolve(stage, before, training)
            grids.append(grid)
        return grids

    def _convolve(self, stage: int, grid: Tensors, training: bool) -> Tensor:
        features = grid["features"]
        if self.has_capsules:
            poses = grid["poses"]
        else:  # One pose everywhere makes it an ordinary convolution.
            poses = ops.ones_like(features[..., :1, None]) * constant([1, 0], features)
        features = ops.relu(self.convs[stage]((features, poses)))
        is_last = stage == len(self.convs) - 1
        features = ops.max(features, [1, 2], keepdims=True) if is_last else halve(features)
        return self.norms[stage](features, training=training)

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        is_jittered = training and self.hparams.window_jitter
        outputs = self._view(images, training, self._jitter(images) if is_jittered else 0)
        if self.hparams.five_views and not training:
            a, b, c, d = (self._view(images, False, nudge)["scores"] for nudge in _CORNERS)
            # A quarter turn moves each corner to the next, which changes no bit of this sum.
            outputs["scores"] = (outputs["scores"] + ((a + c) + (b + d))) / 5
        return outputs

    def _view(self, images: Tensor, training: bool, nudge: Any) -> Tensors:
        last = {name: x[:, 0, 0] for name, x in self.stages(images, training, nudge)[-1].items()}
        outputs = {}
        if self.has_convolutions:
            features = self.hidden(last["features"])
            outputs = {"features": widen(features), "logits": widen(self.classifier(features))}
            outputs["latent"] = outputs["features"][:, None]
        if self.has_capsules:
            outputs |= {"pose": last["poses"], "activation": last["activations"]}
            outputs["latent"] = last["poses"] * last["activations"][..., None]
        return outputs | {"scores": outputs["logits" if self.scores_are_logits else "activation"]}

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.encoder_outputs(images, labels, training)
        if self.has_decoder:
            classes = ops.argmax(outputs["scores"], 1) if labels is None or not training else labels
            drawn = self._draw(outputs["latent"], outputs.get("features"), classes)
            outputs["reconstruction"] = window.cut(
                drawn, -self._offsets(images), self.image_shape[:2]
            )
        return outputs

    def _draw(self, latent: Tensor, features: Tensor | None, classes: Tensor) -> Tensor:
        """The window, at the pose of the capsule of `classes` [B] or [B, objects]."""
        chosen = masks.multi_hot(classes, self.hparams.num_classes, latent.dtype)
        pose = unit(*ops.unstack(ops.sum(chosen[..., None] * latent, 1), axis=1))
        invariants = [length(latent), *([] if features is None else [features])]
        return self.decoder((ops.concatenate(invariants, 1), ops.stack(pose, 1)))

    def decode(self, capsules: Any, features: Any = None) -> np.ndarray:
        """Draws [N, H, W, C] in the middle of the frame, at the predicted class's pose.

        Args:
            capsules: `latent` [N, classes, 2].
            features: `features` [N, F], which say what to draw, if the model has convolutions.
        """
        if not self.has_decoder:
            raise ValueError("This model has no decoder. Set remake=true, and keep its capsules.")
        if (features is not None) != self.has_convolutions:
            raise ValueError(
                "decode needs the output `features` beside the capsules, unless parts=capsules."
            )
        self._fetch_weights()
        latent = ops.cast(capsules, self.variable_dtype)
        scores = length(latent)
        if features is not None:
            features = ops.cast(features, self.variable_dtype)
            scores = self.classifier(features) if self.hparams.head == "logits" else scores
        drawn = self._draw(latent, features, ops.argmax(scores, 1))
        return to_numpy(window.cut(drawn, ops.zeros([len(latent), 2]), self.image_shape[:2]))

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        targets = masks.multi_hot(batch["labels"], self.num_classes, outputs["scores"].dtype)
        losses = {}
        if self.has_capsules:
            margin = spread_margin(self.steps_taken(), self.hparams.decay_steps)
            losses["spread"] = spread_loss(targets, outputs["activation"], margin)
        if self.has_convolutions:
            losses["cross_entropy"] = CLASS_LOSSES["softmax"](targets, outputs["logits"])
        if self.has_decoder:
            # Under the authors' absolute error, a digit of unsure pose is best drawn as nothing.
            error = reconstruction_loss(batch["images"], outputs["reconstruction"])
            losses["reconstruction"] = self.hparams.balance_factor * error
        return losses | {"loss": sum(losses.values())}

    @property
    def declared_outputs(self) -> dict[str, Output]:
        outputs = {
            "latent": Output("one, features", "The features, in the shape of a code.", Role.CODE),
            "scores": Output("classes", "The logits or the activations, by `head`.", Role.SCORES),
        }
        if self.has_capsules:
            outputs |= {
                "latent": Output("classes, two", "Each pose times its activation.", Role.CODE),
                "pose": Output("classes, two", "Each class's angle, as (right, down).", Role.CODE),
                "activation": Output("classes", "How well each class capsule's votes agree."),
            }
        if self.has_convolutions:
            outputs["features"] = Output("features", "The hidden layer, which no turn changes.")
            outputs["logits"] = Output("classes", "The classifier on the features.")
        return outputs | ({"reconstruction": RECONSTRUCTION} if self.has_decoder else {})

    @property
    def scores_are_logits(self) -> bool:
        return self.has_convolutions and self.hparams.head == "logits"

    @property
    def can_decode(self) -> bool:
        return self.has_decoder and not self.has_convolutions

    @property
    def num_classes(self) -> int:
        return self.hparams.num_classes

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        hparams, side = self.hparams, self._window_side(image_shape)
        types = [1, *hparams.capsule_types, hparams.num_classes]
        per_image = 8 * math.prod(image_shape)
        for stage, filters in enumerate(hparams.conv_channels):
            # Roughly the numbers held for each cell's votes, and then for its convolution.
            per_cell = 30 * types[stage] * types[stage + 1] + 20 * filters
            if hparams.kernel_form == "spline":
                channels = (image_shape[2], *hparams.conv_channels)[stage]
                per_cell += 100 * types[stage] * (hparams.conv_kernel_size**2 + channels)
            per_image += (side >> stage) ** 2 * per_cell
        return 4 * (1000 * side**2 + batch_size * per_image)
