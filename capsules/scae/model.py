"""The stacked capsule autoencoder."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules.backend import Tensor, to_numpy, uniform_at
from capsules.base import ImageModel, Tensors
from capsules.outputs import RECONSTRUCTION, Output, Role
from capsules.scae import pixels
from capsules.scae.hparams import StackedHParams
from capsules.scae.objectives import objective_of
from capsules.scae.parts import PartCaps
from capsules.scae.sets import SetTransformer
from capsules.scae.templates import Templates

_PARTS = ("part_poses", "part_presences", "part_features")
_OUTPUTS = {
    "latent": Output("objects, one", "Each object capsule's prior presence.", Role.CODE),
    "mass": Output("objects", "Each one's posterior share of the parts, in parts.", Role.CODE),
    "object_poses": Output("objects, entries", "The top rows of each one's matrix.", Role.CODE),
    "part_poses": Output("parts, entries", "The top rows of each part's matrix.", Role.CODE),
    "part_presences": Output("parts", "Whether each part is there, from 0 to 1.", Role.CODE),
    "part_features": Output("parts, features", "What else the encoder says of each part."),
    "reconstruction": RECONSTRUCTION,
    "owners": Output("height, width", "The part that draws each pixel, or −1.", Role.BULKY),
}


@keras.saving.register_keras_serializable(package="capsules")
class StackedCaps(ImageModel):
    """Parts that draw the image, and objects that explain the parts (Kosiorek and others, 2019).

    `PartCaps` finds the parts, and `Templates` draws them. `SetTransformer` sums them up for
    the object capsules, whose votes must predict their poses. The objects' presences are the
    code. They are `WholeCaps`, or with `likelihood="parts"` the authors' `ObjectCaps`.

    >>> model = StackedCaps(conv_channels=(4, 4), conv_strides=(2, 2), num_parts=3, set_blocks=0)
    >>> model.encode(np.zeros((2, 28, 28), "uint8")).shape
    (2, 64, 1)

    Args:
        **settings: Any field of `capsules.scae.hparams.StackedHParams`, and Keras's `name`,
            `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of `latent` (p) [B, K, 1], `mass` (n) [B, K] and `object_poses` [B, K, 6];
        `part_poses` [B, M, 6], `part_presences` [B, M] and `part_features` [B, M, Z]; what the
        `likelihood` needs for its loss; and, outside training, `reconstruction`, like the input.
        `activations` also gives `owners` [B, height, width].
    """

    hparams_class = StackedHParams
    hparams: StackedHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams, policy = self.hparams, self.dtype_policy
        self.part_caps = PartCaps(
            hparams.num_parts,
            hparams.part_features,
            channels=hparams.conv_channels,
            strides=hparams.conv_strides,
            dtype=policy,
            name="part_caps",
        )
        self.set_transformer = SetTransformer(
            hparams.num_objects,
            hparams.summary_width,
            width=hparams.set_width,
            num_blocks=hparams.set_blocks,
            presence_mask=hparams.presence_mask,
            dtype=policy,
            name="set_transformer",
        )
        self.objective = objective_of(hparams)

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        part_noise, object_noise = self._noise(images) if training else (None, None)
        poses, presences, features = parts = self.part_caps(images, noise=part_noise)

        # The objects must not move the parts to suit themselves. They reach the encoder by z alone.
        seen = poses, presences, self.templates.coloured(features)
        x, d, looks = map(ops.stop_gradient, seen) if training else seen
        looks = ops.reshape(looks, [-1, d.shape[1], math.prod(looks.shape[2:])])
        tokens = ops.concatenate([x, 1 - d[..., None], features, looks], axis=2)
        summaries = self.set_transformer([tokens, d])  # [B, K, width]
        objects = self.objective.outputs(self.object_caps, [summaries, x, d], object_noise)
        return objects | dict(zip(_PARTS, parts, strict=True))

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.encoder_outputs(images, labels, training)
        if not training:  # The loss needs no picture.
            parts = [outputs[name] for name in _PARTS]
            outputs["owners"], outputs["reconstruction"] = self.templates.heaviest(parts)
        return outputs

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return self._weighed(self._excess(batch, outputs), outputs)

    def losses_on(self, batch: Tensors) -> Tensors:
        """Every pixel is scored, so a few images at a time."""
        images, names = batch["images"], [*_PARTS, "latent", "mass", *self.objective.details]
        outputs, size = self.activations(images, names), int(self.largest_batch(images.shape[1:]))
        excess = [
            to_numpy(self._excess({"images": images[few]}, {n: outputs[n][few] for n in _PARTS}))
            for few in (slice(start, start + size) for start in range(0, len(images), size))
        ]
        return self._weighed(ops.convert_to_tensor(np.concatenate(excess)), outputs)

    def _excess(self, batch: Tensors, outputs: Tensors) -> Tensor:
        images = ops.convert_to_tensor(batch["images"], self.variable_dtype)
        parts = [ops.convert_to_tensor(outputs[name]) for name in _PARTS]
        return self.templates.excess(parts, batch.get("pixels") or pixels.every_pixel(images))

    def _weighed(self, excess: Tensor, outputs: Tensors) -> Tensors:
        terms = {"image_excess": (self.hparams.image_weight, excess)}
        terms |= self.objective.terms(keras.tree.map_structure(ops.convert_to_tensor, outputs))
        loss = sum(weight * term for weight, term in terms.values())
        return {name: term for name, (_, term) in terms.items()} | {"loss": loss}

    def augmented(self, batch: Tensors) -> Tensors:
        images, count = batch["images"], self.hparams.sampled_pixels
        if not 0 < count < math.prod(self.image_shape[:2]):
            return batch
        offsets = 0.5 + self._uniform(images, 1, 0.5, stream=1)
        return batch | {"pixels": pixels.sampled_pixels(images, count, offsets)}

    def _noise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For the logits of the parts [B, M], and for those of the objects."""
        parts = self.hparams.num_parts
        noise = self._uniform(images, parts + self.objective.noisy_logits, self.hparams.noise, 0)
        return noise[:, :parts], noise[:, parts:]

    def _uniform(self, images: Tensor, count: int, reach: float, stream: int) -> Tensor:
        shape = (ops.shape(images)[0], count)
        return reach * uniform_at(2 * self.steps_taken() + stream, shape, 1, self.variable_dtype)

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return _OUTPUTS | self.objective.details

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        hparams = self.hparams
        self.part_caps.build((None, *image_shape))
        parts = self.part_caps.compute_output_shape((None, *image_shape))
        self.templates = Templates(
            image_shape,
            hparams.template_size,
            gain=hparams.template_gain,
            implementation=hparams.implementation,
            dtype=self.dtype_policy,
            name="templates",
        )
        self.templates.build(parts)
        token = 7 + hparams.part_features + hparams.template_size**2 * image_shape[2]
        self.set_transformer.build([(None, hparams.num_parts, token), parts[1]])
        self.object_caps = self.objective.layer(self.dtype_policy)

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        hparams, area = self.hparams, math.prod(image_shape[:2])
        maps = sum(map(math.prod, self.part_caps.shapes(image_shape)))
        points = hparams.num_parts * min(hparams.sampled_pixels or area, area)
        votes = hparams.num_objects * hparams.num_parts
        per_image = 4 * maps + (40 + 10 * image_shape[2]) * points + 150 * votes
        widths = hparams.summary_width + 2 * hparams.object_features + 8 * hparams.num_parts
        weights = hparams.num_objects * hparams.object_units * widths
        return 4 * (6 * weights + batch_size * per_image)

    def largest_batch(self, image_shape: tuple[int, ...]) -> float:
        """A picture reads every template at every pixel."""
        shape = self.image_shape if self.built else image_shape
        return max(1, 2**22 // (self.hparams.num_parts * math.prod(shape)))
