"""The templates, and the likelihood of an image that is made of them.

Axes: B batch, M parts, S a template's side, C channels, P pixels.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant, gather
from capsules.layers.ops import first_largest
from capsules.layers.sampling import sample
from capsules.scae.mlps import FullPrecision
from capsules.scae.pixels import Pixels, places
from capsules.scae.transforms import Affine

_COLOUR_UNITS = 32
_LARGEST_ALPHA = 30.0  # With it, no sum of weights can overflow.


def _orthogonal_start(gain: float) -> Callable[..., Tensor]:
    """Rows of the Q factor of a uniform matrix, rescaled together to span [0, 1]."""
    uniform = keras.initializers.RandomUniform(0, 1)

    def start(shape: tuple[int, int, int], dtype: str) -> Tensor:
        parts, area = shape[0], shape[1] * shape[2]
        q, _ = ops.qr(uniform((max(parts, area),) * 2, dtype))
        rows = ops.reshape(q[:parts, :area], shape)
        return (rows - ops.min(rows)) / (ops.max(rows) - ops.min(rows)) / gain

    return start


@keras.saving.register_keras_serializable(package="capsules")
class Templates(FullPrecision):
    """Explains each pixel p by one of M warped templates, or by the background.

        q = A_m⁻¹·p,  μ_mp = sigmoid(MLP(z_m)) · sigmoid(T_m)[q],  w_mp = d_m·exp(α_m[q])
        ℓ_image = Σ_p ln [Σ_m w_mp·N(y_p; μ_mp, 1) / Σ_m w_mp]

    Templates are read bilinearly, with 0 outside. The background is one more component, with the
    mean sigmoid(b₁) and the weight exp(softplus(b₂)). Each channel has a mixture of its own.

    Args:
        image_shape: (height, width, channels).
        size: S.
        gain: T and α are stored divided by this, so that Adam moves them so many times as fast.
        implementation: "plain" follows the equations one by one. The others give the same numbers.

    Input shape:
        (poses [B, M, 6], presences [B, M], features [B, M, Z]), from `PartCaps`.

    Output shape:
        [B, height, width, C]: the mean of each pixel's heaviest component.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        size: int = 11,
        *,
        gain: float = 1.0,
        implementation: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape = tuple(checks.count("image_shape", each) for each in image_shape)
        self.size = checks.count("size", size, 2)
        self.gain = checks.number("gain", gain, 0.001)
        self.implementation = checks.one_of(
            "implementation", implementation, checks.IMPLEMENTATIONS
        )

    def build(self, input_shape: Sequence[tuple]) -> None:
        _, parts, features = input_shape[2]
        shape = (parts, self.size, self.size)
        self.logits = self.weight("logits", shape, _orthogonal_start(self.gain))
        self.alphas = self.weight("alphas", shape)
        reach = math.sqrt(3)
        self.ground = self.weight("ground", (), keras.initializers.RandomUniform(-reach, reach))
        self.ground_alpha = self.weight("ground_alpha", ())
        self.colour_hidden = self.dense("colour_hidden", features, _COLOUR_UNITS, relu=True)
        self.colour = self.dense("colour", _COLOUR_UNITS, self.image_shape[2])

    @property
    def maps(self) -> Tensor:
        """sigmoid(T) and α: [M, S, S, 2]."""
        alphas = ops.minimum(self.gain * self.alphas, _LARGEST_ALPHA)
        return ops.stack([ops.sigmoid(self.gain * self.logits), alphas], axis=3)

    def colours(self, features: Tensor) -> Tensor:
        """[B, M, Z] → [B, M, C]."""
        return ops.sigmoid(self.colour(self.colour_hidden(features)))

    def coloured(self, features: Tensor) -> Tensor:
        """Each image's own templates: [B, M, S, S, C]."""
        return self.maps[..., :1] * self.colours(features)[:, :, None, None]

    def components(self, parts: Sequence[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """μ [B, M, C, P] and w [B, M, P], at the points x, y [B or 1, P]."""
        poses, presences, features = parts
        middle = (self.size - 1) / 2
        across, down = Affine.of(poses[:, :, None]).inverse()(x[:, None], y[:, None])  # q
        rows, columns = middle * (down + 1), middle * (across + 1)  # [B, M, P]
        if self.implementation == "plain":
            templates = self.coloured(features)
            alphas = self.maps[..., 1:] * ops.ones_like(templates[..., :1])
            means = _read_each(templates, rows, columns)
            alphas = _read_each(alphas, rows, columns)[:, :, 0]
        else:
            shades, alphas = _look_up(self.maps, rows, columns)
            means = shades[:, :, None] * self.colours(features)[..., None]
        return means, presences[..., None] * ops.exp(alphas)

    def background(self) -> tuple[Tensor, Tensor]:
        """Its μ and w."""
        return ops.sigmoid(self.ground), 1 + ops.exp(ops.minimum(self.ground_alpha, _LARGEST_ALPHA))

    def excess(self, parts: Sequence[Tensor], pixels: Pixels) -> Tensor:
        """−ℓ_image [B], less ½·ln 2π for each pixel value, the least that −ln N(y; μ, 1) can be."""
        means, weights = self.components(parts, pixels.x, pixels.y)
        ground, ground_weight = self.background()
        # No density is below exp(−½) of the greatest, so the sums need no logarithms.
        drawn = weights[:, :, None] * ops.exp(-ops.square(pixels.values[:, None] - means) / 2)
        plain = ground_weight * ops.exp(-ops.square(pixels.values - ground) / 2)
        total = ops.sum(weights, axis=1) + ground_weight
        mixture = (ops.sum(drawn, axis=1) + plain) / total[:, None]  # [B, C, P]
        return -ops.sum(pixels.weights * ops.sum(ops.log(mixture), axis=1), axis=1)

    def heaviest(self, parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each pixel's heaviest component [B, H, W], with −1 for the background, and its mean."""
        height, width, _ = self.image_shape
        means, weights = self.components(parts, *places(height, width, self.variable_dtype))
        ground, ground_weight = self.background()
        owner, index = first_largest(weights)[:, None], ops.arange(weights.shape[1])[:, None]
        mean = ops.sum(ops.where(ops.equal(owner, index)[:, :, None], means, 0), axis=1)
        is_part = ops.max(weights, axis=1, keepdims=True) > ground_weight  # [B, 1, P]
        picture = ops.swapaxes(ops.where(is_part, mean, ground), 1, 2)
        owner = ops.reshape(ops.where(is_part, owner, -1), [-1, height, width])
        return owner, ops.reshape(picture, [-1, *self.image_shape])

    def call(self, parts: Sequence[Tensor]) -> Tensor:
        return self.heaviest(parts)[1]

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        return (input_shape[0][0], *self.image_shape)

    def get_config(self) -> dict[str, Any]:
        names = ("image_shape", "size", "gain", "implementation")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _read_each(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[B, M, S, S, C] at the points [B, M, P]: [B, M, C, P]."""
    _, parts, points = rows.shape
    rows, columns = (ops.reshape(each, [-1, points]) for each in (rows, columns))
    found = sample(ops.reshape(maps, [-1, *maps.shape[2:]]), rows, columns)
    return ops.swapaxes(ops.reshape(found, [-1, parts, points, maps.shape[4]]), 2, 3)


def _look_up(maps: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Both of [M, S, S, 2] at the points [B, M, P], with one lookup for each point.

    Within a cell, a bilinear reading is a + b·across + c·down + d·across·down. A table holds
    those four numbers of both maps side by side.
    """
    parts, cells = maps.shape[0], maps.shape[1] + 2
    padded = ops.pad(maps, [[0, 0], [1, 2], [1, 2], [0, 0]])
    left, rise = padded[:, :, :-1], padded[:, :, 1:] - padded[:, :, :-1]
    upper = ops.concatenate([left, rise], axis=3)
    table = ops.concatenate([upper[:, :-1], upper[:, 1:] - upper[:, :-1]], axis=3)

    rows, columns = ops.clip(rows + 1, 0, cells - 1), ops.clip(columns + 1, 0, cells - 1)
    top, side = ops.stop_gradient(ops.floor(rows)), ops.stop_gradient(ops.floor(columns))
    down, across = rows - top, columns - side
    first = constant(cells**2 * np.arange(parts)[:, None], rows)
    # The clip keeps a pose that is no number from stopping the lookup.
    cell = ops.clip(ops.cast(first + cells * top + side, "int32"), 0, parts * cells**2 - 1)
    found = gather(ops.reshape(table, [-1, 8]), ops.reshape(cell, [-1]))
    terms = ops.unstack(ops.reshape(ops.transpose(found), [8, -1, *rows.shape[1:]]))
    shades, alphas = (
        a + b * across + down * (c + d * across) for a, b, c, d in (terms[::2], terms[1::2])
    )
    return shades, alphas
