"""The autoencoder around the capsule transformer's blocks."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules.autoencoder import MaskedAutoencoder
from capsules.backend import Tensor, constant
from capsules.base import Tensors
from capsules.inputs import batches
from capsules.layers import masks
from capsules.layers.decoder import Decoder, kernel_entries
from capsules.layers.losses import margin_loss
from capsules.layers.ops import length
from capsules.layers.sparsity import SparseMask
from capsules.outputs import LATENT, RECONSTRUCTION, Output, Role
from capsules.transformer import frames
from capsules.transformer.hparams import TransformerHParams
from capsules.transformer.layers import CapsuleBlocks
from capsules.transformer.pooling import AveragePooling
from capsules.transformer.stem import Stem

_OUTPUTS = {
    "latent": LATENT,
    "mask": Output("capsules", "How much of each capsule is passed on.", Role.CODE),
    "support": Output("capsules", "Each capsule's share of the presence, unboosted.", Role.CODE),
    "pose": Output("fields", "The frame's row, column, height and width, in pixels.", Role.CODE),
    "scores": Output("capsules", "The length of each capsule.", Role.SCORES),
    "coupling": Output("inputs, capsules", "Each input's c, times its presence.", Role.BULKY),
}


@keras.saving.register_keras_serializable(package="capsules")
class TransformerCaps(MaskedAutoencoder):
    """Convolutions → a grid of capsules → `CapsuleBlocks` → sparse mask → decoder.

    The code says what the image shows, and `pose` says where. The decoder draws the masked code on
    a small canvas, which is stretched over that place. No weight depends on the images' size, so
    one model takes any. `unsupervised=False, mask_type="label", num_latent_capsules=classes`
    makes it a classifier.

    >>> model = TransformerCaps(conv_channels=(4, 4), num_prime_capsules=2, num_blocks=1)
    >>> history = model.fit(np.zeros((8, 28, 28), "uint8"), verbose=0)
    >>> model.encode(np.zeros((3, 50, 70), "uint8")).shape
    (3, 16, 16)

    Args:
        **settings: Any field of `capsules.transformer.hparams.TransformerHParams`, and Keras's
            `name`, `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of `latent` (v, unmasked) [B, L, D]; `support`, `mask` and `scores` (|v|)
        [B, L]; `pose` [B, 4]; and `reconstruction`, like the input. `activations` also gives
        `coupling` [B, I, L].
    """

    hparams_class = TransformerHParams
    hparams: TransformerHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams, policy = self.hparams, self.dtype_policy
        self.stem = Stem(hparams, dtype=policy, name="stem")
        self.latent_caps: CapsuleBlocks | AveragePooling
        if hparams.routing_type == "pooling":
            self.latent_caps = AveragePooling(*self.code_shape, dtype=policy, name="latent_caps")
        else:
            self.latent_caps = CapsuleBlocks(
                *self.code_shape,
                num_blocks=hparams.num_blocks,
                num_heads=hparams.num_heads,
                centre=hparams.centre,
                uniform=hparams.routing_type == "uniform",
                return_coupling=True,
                dtype=policy,
                name="latent_caps",
            )
        self.sparse_mask = SparseMask(
            1,
            mask_type=hparams.mask_type,
            gamma=hparams.mask_gamma,
            return_details=True,
            dtype=policy,
            name="sparse_mask",
        )

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        grid = self.stem(images)  # u [B, rows, columns, P, A]
        latent, coupling = self.latent_caps(grid)
        _, mask, support = self.sparse_mask([latent, coupling], labels=labels, training=training)
        if self.hparams.centre:
            frame = self.stem.stride * frames.frame_of(ops.sum(length(grid), axis=3))
        else:
            frame = frames.whole_frame(images[..., 0])
        pose = ops.concatenate([frame[:, 0], 2 * frame[:, 1]], axis=1)
        found = {"latent": latent, "mask": mask, "support": support, "pose": pose}
        return found | {"scores": length(latent), "coupling": coupling}

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.encoder_outputs(images, labels, training)
        if self.hparams.remake:
            masked = outputs["mask"][..., None] * outputs["latent"]
            outputs["reconstruction"] = self._placed(
                masked, outputs["pose"], ops.shape(images)[1:3]
            )
        return outputs

    def _placed(self, masked: Tensor, pose: Tensor, size: tuple[int, ...]) -> Tensor:
        frame = ops.stack([pose[:, :2], pose[:, 2:] / 2], axis=1)
        return frames.stretched(self.decoder(masked), frame, tuple(size))

    def drawn(self, masked: Tensor, outputs: Tensors) -> Tensor:
        """A bare code has no pose, so it fills the image."""
        if outputs:
            return self._placed(masked, outputs["pose"], ops.shape(outputs["reconstruction"])[1:3])
        height, width, _ = self.image_shape
        poses = np.tile([(height - 1) / 2, (width - 1) / 2, height, width], (len(masked), 1))
        return self._placed(masked, constant(poses, masked), (height, width))

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        hparams, losses = self.hparams, {}
        if hparams.remake:
            losses["reconstruction"] = self.reconstruction_error(batch, outputs)
        if hparams.unsupervised:
            return losses | {"loss": losses["reconstruction"]}
        scores = outputs["scores"]
        targets = masks.multi_hot(batch["labels"], scores.shape[1], scores.dtype)
        losses["classification"] = margin_loss(targets, scores)
        # The factor is for a 40×40 digit. A larger image must not drown the classes.
        values = ops.cast(math.prod(ops.shape(batch["images"])[1:]), scores.dtype)
        weighted = hparams.balance_factor * 40**2 / values * losses.get("reconstruction", 0)
        return losses | {"loss": losses["classification"] + weighted}

    def _prepared(self, images: Any) -> Tensor:
        images = batches.as_floats(images, self.variable_dtype)
        takes_as_they_are = not self.intake and images.shape[3] == self.image_shape[2]
        return images if takes_as_they_are else super()._prepared(images)

    def before_training(self, sample: Callable[[], np.ndarray]) -> None:
        if self.hparams.remake and (not self.built or self.decoder.is_grey):
            images = self._as_input(sample())
            colour = images.mean(axis=(0, 1, 2), dtype=np.float64)
            self.decoder.start_at_mean(np.broadcast_to(colour, (1, *self.decoder.image_shape)))

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return _OUTPUTS | ({"reconstruction": RECONSTRUCTION} if self.hparams.remake else {})

    def sparse_masks(self) -> dict[str, SparseMask]:
        return {"": self.sparse_mask}

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        self.stem.build((None, *image_shape))
        grid = self.stem.compute_output_shape((None, *image_shape))
        self.latent_caps.build(grid)
        self.sparse_mask.build(self.latent_caps.compute_output_shape(grid))
        if self.hparams.remake:
            side = self.hparams.canvas_size
            self.decoder = Decoder(
                (side, side, image_shape[2]),
                self.hparams.decoder_units,
                dtype=self.dtype_policy,
                name="decoder",
            )
            self.decoder.build((None, *self.code_shape))

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        hparams = self.hparams
        maps = [math.prod(shape[1:]) for shape in self.stem.shapes((None, *image_shape))]
        couplings = maps[-1] // hparams.num_prime_atoms * hparams.num_latent_capsules
        per_image = 5 * sum(maps) + hparams.num_blocks * (4 * couplings + 16 * maps[-1])
        canvas = hparams.canvas_size**2 * image_shape[2]
        widths = [math.prod(self.code_shape), *hparams.decoder_units, canvas]
        return 4 * (10 * kernel_entries(widths) + batch_size * per_image)

    def largest_batch(self, image_shape: tuple[int, ...]) -> float:
        return max(1, 32 * 224**2 // math.prod(image_shape[:2]))
