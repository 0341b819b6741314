"""Sparse capsules behind a frame, with a search for the pose that they reconstruct best."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, gather, to_numpy
from capsules.base import Tensors
from capsules.framed import digits, edges, frame
from capsules.hparams import CapsuleHParams
from capsules.inputs.ground import from_ink, ground_of, to_ink
from capsules.layers.losses import reconstruction_loss
from capsules.layers.ops import first_largest, length, read_out, widen
from capsules.model import SparseCaps
from capsules.outputs import Output, Role

_TINY = 1e-6
# Small, so that the edges shape the code and the pixels follow.
_PIXEL_WEIGHT = 0.002
_MEAN_EDGE = 0.15
_MOST_SAMPLES = 2**24  # In a batch of views, which keeps large images within a gigabyte.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FramedHParams(CapsuleHParams):
    """The settings of `FramedCaps`. The defaults were chosen on held-out MNIST digits."""

    frame_size: int = 20
    search_views: int = 9
    search_degrees: float = 40.0
    search_sharpness: float = 4.0

    learning_rate: float = 0.002
    decay_rate: float = 0.5
    decay_steps: int = 3000
    conv_channels: int = 32
    conv_kernel_size: int = 4
    num_prime_capsules: int = 4
    num_latent_atoms: int = 32
    decoder_units: tuple[int, ...] = (256,)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("search_degrees", self.search_degrees, 0, 180)
        if not self.unsupervised or self.mask_type == "label":
            raise ValueError("A framed model learns without labels; these settings need them.")
        self.keep_defaults("a framed model", "start_at_mean")
        least = self.conv_kernel_size + self.prime_kernel_size - 1
        if self.padding == "valid" and self.frame_size < least:
            raise ValueError(f"frame_size must be at least {least}, for the kernels to fit.")

    @property
    def degrees(self) -> list[float]:
        """The rotations that the search tries."""
        reach = self.search_degrees if self.search_views > 1 else 0
        return np.linspace(-reach, reach, self.search_views).tolist()


def search_weights(errors: Tensor, sharpness: float) -> Tensor:
    """Weights [B, V] that sum to 1, in proportion to error^−sharpness."""
    return ops.softmax(-sharpness * ops.log(errors + _TINY))


@keras.saving.register_keras_serializable(package="capsules")
class FramedCaps(SparseCaps):
    """Frame → `SparseCaps`, for images of one object on a plain ground.

    Training sees each image through its upright frame alone, and learns to reconstruct the
    view's oriented edges and its pixels. A model of upright objects explains upright views best,
    so inference tries several rotations k:

        e_k = |edges of view k − their reconstruction|² / |edges of view k|²
        w_k ∝ e_k^−search_sharpness
        latent = Σ_k w_k·v_k

    The weights do not depend on the size of the images, so any size can be encoded.

    Args:
        **settings: Any field of `FramedHParams`, and Keras's `name`, `dtype`
            and `trainable`.

    Output shape:
        As for `SparseCaps`, with `pose` [B, 6]: (row, column, degrees, height, width, slant) of
        the frame at Σ_k w_k·degrees_k; `view_weights` (w) [B, V]; and the best view's
        `edge_error` and `pixel_error` [B]. The mask, support and couplings are those of the
        best view, and the reconstruction is that view's, put back into the image.
    """

    hparams_class = FramedHParams
    hparams: FramedHParams
    takes_any_size = True
    drawn_range = (0.5, 1)  # See `_draw`.

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        size = self.hparams.frame_size
        self.upright_frame = frame.Frame(size, name="upright_frame")
        self.search_frames = frame.Frame(size, self.hparams.degrees, name="search_frames")

    def _view_shape(self, image_shape: tuple[int, int, int]) -> tuple[int, int, int]:
        return self.hparams.frame_size, self.hparams.frame_size, image_shape[2]

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        hparams = self.hparams
        super().build_layers(self._view_shape(image_shape))
        for layer in (self.upright_frame, self.search_frames):
            layer.build((None, *image_shape))
        # Linear, so that distances between codes follow distances between edges.
        self.edge_decoder = keras.layers.Dense(
            edges.CELLS**2 * edges.DIRECTIONS * image_shape[2],
            bias_initializer=keras.initializers.Constant(_MEAN_EDGE),
            dtype=self.dtype_policy,
            name="edge_decoder",
        )
        self.edge_decoder.build((None, hparams.num_latent_capsules * hparams.num_latent_atoms))

    def _explain(self, views: Tensor, training: bool = False) -> Tensors:
        """Encodes views [N, S, S, C], and measures how well the masked code gives their edges."""
        outputs = super().encoder_outputs(views, training=training)
        masked = outputs["mask"][..., None] * outputs["latent"]
        flat = ops.reshape(masked, [-1, math.prod(masked.shape[1:])])
        predicted = read_out(self.edge_decoder, flat)
        target = ops.reshape(edges.oriented_edges(views), [-1, predicted.shape[1]])
        error = reconstruction_loss(target, predicted)
        relative = error / ops.sum(ops.square(target), axis=1)
        return outputs | {"masked": masked, "edge_error": error, "relative_error": relative}

    def _draw(self, masked: Tensor) -> Tensor:
        """Ink [N, S, S, C], which may be lighter or darker than the ground."""
        return 2 * self.decoder(masked) - 1

    def _search(self, images: Tensor) -> tuple[Tensors, Tensors]:
        """The outputs for each image, and everything about its best view."""
        views, poses = self.search_frames(images)  # [B, V, S, S, C] and [B, V, 6]
        each = self._explain(ops.reshape(views, [-1, *views.shape[2:]]))
        each = {k: ops.reshape(x, [-1, poses.shape[1], *x.shape[1:]]) for k, x in each.items()}
        each |= {"view": views, "pose": poses}
        chosen = first_largest(-each["relative_error"])
        chosen = chosen + poses.shape[1] * ops.arange(ops.shape(chosen)[0])
        best = {k: gather(ops.reshape(x, [-1, *x.shape[2:]]), chosen) for k, x in each.items()}

        weights = search_weights(each["relative_error"], self.hparams.search_sharpness)
        latent = ops.einsum("bv,bvld->bld", weights, each["latent"])
        degrees = ops.sum(weights * poses[..., 2], axis=1, keepdims=True)
        ink = to_ink(widen(images), ground_of(widen(images)))
        pose = frame.fit_poses(*frame.moments(ink), degrees)[:, 0]
        outputs = {name: best[name] for name in self.activation_names if name in best}
        outputs["latent"] = latent
        if self.stack.is_squashed:  # Other activations stay the best view's.
            outputs["scores"] = length(latent)
        return outputs | {"pose": pose, "view_weights": weights}, best

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        return self._search(images)[0]

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        if training:
            views, poses = self.upright_frame(images)
            seen = self._explain(views[:, 0], training) | {"view": views[:, 0], "pose": poses[:, 0]}
            outputs = {name: seen[name] for name in self.activation_names if name in seen}
        else:
            outputs, seen = self._search(images)
        drawn = self._draw(seen["masked"])
        in_place = frame.put_back(drawn, seen["pose"], ops.shape(images)[1:3])
        return outputs | {
            "reconstruction": from_ink(in_place, ground_of(images)),
            "edge_error": seen["edge_error"],
            "pixel_error": reconstruction_loss(seen["view"], drawn),
        }

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        losses = {"edges": outputs["edge_error"], "reconstruction": outputs["pixel_error"]}
        return losses | {"loss": losses["edges"] + _PIXEL_WEIGHT * losses["reconstruction"]}

    def largest_batch(self, image_shape: tuple[int, ...]) -> float:
        return _MOST_SAMPLES // (self.hparams.search_views * math.prod(image_shape)) + 1

    def encode(self, images: Any, batch_size: int = 256, return_pose: bool = False) -> Any:
        """Returns the code [N, L, D] of each image, or (codes, poses [N, 6])."""
        outputs = self.activations(images, ["latent", "pose"], batch_size)
        return (outputs["latent"], outputs["pose"]) if return_pose else outputs["latent"]

    def class_probabilities(self, images: Any, batch_size: int = 256) -> np.ndarray:
        """[N, 10] of the digits, for the packaged model alone.

        The images may be a list of arrays, Pillow images or paths, of any sizes.
        """
        return digits.probabilities(self, images, batch_size)

    def decode(self, capsules: Any) -> np.ndarray:
        """Draws [N, H, W, C] from masked capsules [N, L, D]: upright, on black, in the middle."""
        ink = 2 * super().decode(capsules) - 1
        height, width, _ = self.image_shape
        side = min(height, width)
        pose = np.array([(height - 1) / 2, (width - 1) / 2, 0, side, side, 0], ink.dtype)
        views, poses = map(ops.convert_to_tensor, (ink, np.tile(pose, (len(ink), 1))))
        return np.clip(to_numpy(frame.put_back(views, poses, (height, width))), 0, 1)

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return super().declared_outputs | {
            "pose": Output("fields", f"The frame's {', '.join(frame.POSE_FIELDS)}.", Role.CODE),
            "view_weights": Output("views", "How much each view counts in the code."),
            "edge_error": Output("", "The squared error of the best view's predicted edges."),
            "pixel_error": Output("", "The squared error of the best view's drawn pixels."),
        }

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        views = batch_size * self.hparams.search_views
        sampling = 4 * 8 * views * math.prod(image_shape)
        return super().training_bytes(self._view_shape(image_shape), views) + sampling
