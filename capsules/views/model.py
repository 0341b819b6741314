"""Sparse capsules trained on views.

Axes: B batch, V views, S the side of the stem's input, G that of its grid, F its features,
L capsules, D atoms.
"""

import math
import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, as_graph, to_numpy, uniform_at
from capsules.base import ImageModel
from capsules.inputs import batches
from capsules.inputs.batches import Tensors
from capsules.layers.boosting import Boosting
from capsules.layers.sparsity import SparseMask
from capsules.outputs import Output, Role
from capsules.views import augment, bank
from capsules.views.augment import MILD, STRONG
from capsules.views.calibration import Calibration
from capsules.views.heads import CapsuleHead, MLPHead
from capsules.views.hparams import ViewHParams
from capsules.views.losses import cluster_loss, contrast_loss, unit
from capsules.views.stems import ResNetStem, ScratchStem

BATCH_SIZE = 128
_BANKED_STRENGTHS = (MILD, MILD, STRONG, STRONG)  # Beside the image itself.
_PIXELS_AT_ONCE = 64 * 96**2

_OUTPUTS = {
    "latent": Output("rows, atoms", "The capsules, then the grid's steady components.", Role.CODE),
    "capsules": Output("capsules, atoms", "The capsules alone, unmasked.", Role.CODE),
}
_MASK_OUTPUTS = {
    "mask": Output("capsules", "How far each capsule owns the image.", Role.CODE),
    "support": Output("capsules", "What routing gave each capsule, before its boost.", Role.CODE),
}


@keras.saving.register_keras_serializable(package="capsules")
class ViewCaps(ImageModel):
    """Stem → a grid of primary capsules → routing → sparse mask, with no labels and no decoder.

    Two views of an image are trained to have one code, and the mask sorts images into kinds.
    The default stem is a frozen ResNet-18, which the first `fit` fetches from the model hub.

    >>> images = np.zeros((8, 28, 28), "uint8")
    >>> model = ViewCaps(stem="scratch", conv_channels=(4, 4))
    >>> history = model.fit(images, epochs=1, verbose=0)
    >>> model.encode(images).shape
    (8, 16, 16)

    Args:
        **settings: Any field of `capsules.views.hparams.ViewHParams`, and Keras's `name`,
            `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of `capsules` [B, L, D], `mask` and `support` [B, L], and `latent`. That is
        [B, 2L, D] with the frozen stem, whose last L rows are the grid's steady components,
        and else [B, L, D].
    """

    hparams_class = ViewHParams
    hparams: ViewHParams
    masked_output = "capsules"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams, policy = self.hparams, self.dtype_policy
        self._code_size = hparams.num_latent_capsules * hparams.num_latent_atoms
        self.stem: keras.Layer
        if hparams.is_frozen:
            self.stem = ResNetStem(dtype=policy, name="stem")
            self.calibration = Calibration(self._code_size, dtype="float32", name="calibration")
        else:
            self.stem = ScratchStem(hparams.conv_channels, dtype=policy, name="stem")
        head = CapsuleHead if hparams.head == "capsules" else MLPHead
        self.head = head(hparams, dtype=policy, name="head")

    # Codes.

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        return self.outputs_of_grids(self.fixed_grids(images))

    def fixed_grids(self, images: Tensor) -> Tensor:
        """The stem's grids [V, B, G, G, F] of the fixed views. The first is the image itself."""
        views = augment.fixed_views(images, self.hparams.square_side, self.hparams.orientation)
        grids = self.stem(ops.concatenate(views), training=False)
        return ops.reshape(grids, [len(views), -1, *grids.shape[1:]])

    def outputs_of_grids(self, grids: Tensor) -> Tensors:
        """The model's outputs, as means over the views [V, B, G, G, F]."""
        views = grids.shape[0]

        def mean(rows: Tensor) -> Tensor:
            return ops.mean(ops.reshape(rows, [views, -1, *rows.shape[1:]]), axis=0)

        grids = self._standardized(ops.reshape(grids, [-1, *grids.shape[2:]]))
        found = self.head(grids, training=False)
        outputs = {"capsules": mean(found["capsules"])}
        parts = [mean(unit(self._flat(found["capsules"])))]
        if self.hparams.is_frozen:
            parts.append(self.calibration.steady(mean(grids)))
        rows = len(parts) * self.hparams.num_latent_capsules
        latent = ops.concatenate(parts, axis=1)
        outputs["latent"] = ops.reshape(latent, [-1, rows, self.hparams.num_latent_atoms])
        if "support" in found:
            outputs["support"] = support = mean(found["support"])
            outputs["mask"] = self.head.sparse_mask.mask_of(outputs["capsules"], support)
        return outputs

    def _standardized(self, grids: Tensor) -> Tensor:
        return self.calibration(grids) if self.hparams.is_frozen else grids

    def _flat(self, capsules: Tensor) -> Tensor:
        return ops.reshape(capsules, [-1, self._code_size])

    # Learning, from pairs: the first view of each image, and then the second of each.

    @property
    def noise_size(self) -> int:
        return augment.noise_size(self.image_shape[2], self.hparams.distortions)

    def _random_views(self, squares: Tensor, noise: Tensor, strengths: tuple) -> list[Tensor]:
        orientation, distortions = self.hparams.orientation, self.hparams.distortions
        return [
            augment.random_view(squares, noise[:, index], strength, orientation, distortions)
            for index, strength in enumerate(strengths)
        ]

    def _outputs_of_pairs(self, batch: Tensors, training: bool) -> Tensors:
        """Noise follows from the step, so a run resumes exactly."""
        hparams, step = self.hparams, self.steps_taken()
        if "grids" in batch:
            grids = ops.concatenate([batch["grids"][:, 0], batch["grids"][:, 1]])
        else:
            squares = augment.squared(self._prepared(batch["images"]), hparams.square_side)
            shape = (ops.shape(squares)[0], 2, self.noise_size)
            noise = uniform_at(2 * step, shape, 1, self.variable_dtype)
            views = self._random_views(squares, noise, (MILD, STRONG))
            grids = self.stem(ops.concatenate(views), training=training)
        grids = self._standardized(grids)
        if training and hparams.dropout:
            draws = uniform_at(2 * step + 1, ops.shape(grids), 1, self.variable_dtype)
            grids = ops.where(draws < 2 * hparams.dropout - 1, 0, grids / (1 - hparams.dropout))
        outputs = self.head(grids, training=training)
        return outputs | {"latent": outputs["capsules"]}

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        hparams, codes = self.hparams, self._flat(outputs["capsules"])
        contrast = contrast_loss(codes, hparams.temperature)
        if not hparams.is_masked:
            return {"contrast": contrast, "loss": contrast}
        cluster = cluster_loss(codes, outputs["mask"], outputs["support"])
        loss = contrast + hparams.cluster_weight * cluster
        return {"contrast": contrast, "cluster": cluster, "loss": loss}

    def losses_on(self, batch: Tensors) -> Tensors:
        return self._measure(batch, training=False)[0]

    def call(
        self,
        images: Tensor,
        labels: Tensor | None = None,
        training: bool = False,
        is_prepared: bool = False,
        in_pairs: bool = False,
    ) -> Tensors:
        if in_pairs:
            return self._outputs_of_pairs(images, training)
        return super().call(images, labels, training, is_prepared)

    def _checked(self, data: Any, needs_labels: bool = True) -> Tensors:
        batch = batches.unpack(data)
        return batch if "grids" in batch else super()._checked(batch, needs_labels)

    def _measure(
        self, batch: Tensors, training: bool, through: Callable | None = None
    ) -> tuple[Tensors, Tensors]:
        inputs = {name: batch[name] for name in ("images", "grids") if name in batch}
        outputs = (through or self)(inputs, training=training, in_pairs=True)
        return batches.weighted(self.losses_of(batch, outputs), batch), outputs

    # The frozen stem is run once for each view, and not once for each step.

    def bank_of(
        self, read: Callable[[np.ndarray], Any], count: int, seed: int, verbose: bool = True
    ) -> bank.ViewBank:
        """Views of the images that `read(indices)` gives. The first bank calibrates the model."""
        hparams, is_first = self.hparams, not self._is_calibrated
        if is_first:
            self.stem.load(hparams.stem_dir)

        @as_graph
        def grids_of(images: Tensor, noise: Tensor) -> Tensor:
            squares = augment.squared(images, hparams.square_side)
            views = [squares, *self._random_views(squares, noise, _BANKED_STRENGTHS)]
            return ops.stack(ops.split(self.stem(ops.concatenate(views)), len(views)), axis=1)

        grids = bank.gathered(
            lambda rows, noise: grids_of(self._prepared(read(rows)), ops.convert_to_tensor(noise)),
            bank.chosen_images(count, hparams.bank_images, seed),
            (len(_BANKED_STRENGTHS), self.noise_size),
            seed,
            verbose,
        )
        if is_first:
            self.calibration.fit(grids)
        centres = self.calibration(grids.mean(axis=1, dtype=np.float32))
        components = to_numpy(self.calibration.steady(centres))
        return bank.ViewBank(grids, bank.nearest(components, hparams.neighbours), seed)

    @property
    def _is_calibrated(self) -> bool:
        return self.built and self.hparams.is_frozen and bool(self.calibration.is_fitted.numpy())

    def before_training(self, sample: Callable[[], np.ndarray]) -> None:
        if self.hparams.is_frozen and not self._is_calibrated:
            images = checks.as_images(sample())
            if not self.built:
                self.build(images.shape)
            self.bank_of(images.__getitem__, len(images), seed=0, verbose=False)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: Any = "auto",
        callbacks: list | None = None,
        **options: Any,
    ) -> Any:
        """As in Keras. For an array, `epochs` is by default as many as make `decay_steps` steps."""
        if not isinstance(x, np.ndarray | list):
            return super().fit(x, y, batch_size, epochs or 1, verbose, callbacks, **options)
        images = checks.not_binary(np.asarray(x))
        if len(images) < 2:
            raise ValueError(f"Learning from views needs at least 2 images; got {len(images)}.")
        batch_size = min(checks.count("batch_size", batch_size or BATCH_SIZE), len(images))
        steps = options.get("steps_per_epoch") or math.ceil(len(images) / batch_size)
        epochs = math.ceil(self.hparams.decay_steps / steps) if epochs is None else epochs
        needs_rows = options.get("validation_split") or options.get("sample_weight") is not None
        if needs_rows or not self.hparams.is_frozen:
            return super().fit(images, None, batch_size, epochs, verbose, callbacks, **options)
        if not self.built:
            with self._placing_weights():
                self.build(checks.as_images(images[:1]).shape)
        views = self.bank_of(
            lambda rows: checks.as_images(images[rows]),
            len(images),
            random.getrandbits(32),
            verbose,
        )
        pairs = bank.Pairs(views, batch_size, steps)
        options["shuffle"] = False  # The bank draws each batch at random.
        return super().fit(pairs, None, None, epochs, verbose, callbacks, **options)

    # What it declares.

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return _OUTPUTS | (_MASK_OUTPUTS if self.sparse_masks() else {})

    def sparse_masks(self) -> dict[str, SparseMask]:
        return {"": self.head.sparse_mask} if self.hparams.head == "capsules" else {}

    def training_callbacks(self) -> list[keras.callbacks.Callback]:
        is_boosted = self.hparams.boosting and self.hparams.is_masked
        return [Boosting(self.hparams.boost_step)] if is_boosted else []

    def get_config(self) -> dict[str, Any]:
        # Once the weights are in the model, it need not tell others where they came from.
        return super().get_config() | ({"stem_dir": None} if self._is_calibrated else {})

    def _square_shape(self, image_shape: tuple[int, ...]) -> tuple:
        return (None, self.hparams.square_side, self.hparams.square_side, image_shape[-1])

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        self.stem.build(self._square_shape(image_shape))
        grid = self.stem.compute_output_shape(self._square_shape(image_shape))
        if self.hparams.is_frozen:
            self.calibration.build(grid)
        self.head.build(grid)

    def largest_batch(self, image_shape: tuple[int, ...]) -> float:
        views = 8 if self.hparams.orientation == "any" else 2
        return max(1, _PIXELS_AT_ONCE // (views * self.hparams.square_side**2))

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        hparams, square = self.hparams, self._square_shape(image_shape)
        _, rows, columns, _ = self.stem.compute_output_shape(square)
        weights = rows * columns * hparams.num_prime_atoms * self._code_size
        first_map = (
            hparams.square_side**2 // 4 * (64 if hparams.is_frozen else hparams.conv_channels[0])
        )
        per_image = math.prod(image_shape) + 2 * (8 * first_map + 8 * math.prod(square[1:]))
        return 4 * (10 * weights + batch_size * (per_image + 16 * batch_size))
