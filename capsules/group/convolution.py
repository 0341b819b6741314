"""The pose-indexed convolution: a group convolution that is evaluated at one rotation only."""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant, gather
from capsules.group.groups import SO2, Pose
from capsules.group.smoothing import neighbours

KERNEL_FORMS = ("harmonic", "spline")

_SO2 = SO2()
_KNOTS = 5


def _taps(side: int) -> np.ndarray:
    """The offsets d, row by row: complex [side²]."""
    steps = np.arange(side) - side // 2
    return (steps + 1j * steps[:, None]).ravel()


def spline_weights(x: Tensor, y: Tensor) -> Tensor:
    """h_u(x)·h_v(y), the share of each of 5×5 control points on [−√2, √2]²: [...] → [..., 25]."""
    knots = constant(np.arange(_KNOTS) - 2, x)
    across, down = (ops.relu(1 - ops.abs(math.sqrt(2) * z[..., None] - knots)) for z in (x, y))
    weights = across[..., None] * down[..., None, :]
    return ops.reshape(weights, [*ops.shape(x), _KNOTS**2])


def _harmonic_basis(side: int) -> np.ndarray:
    """[side², 5, terms]: the filter that each weight adds to Z_0, Re Z_1, Im Z_1, Re Z_2, Im Z_2.

    The terms go by order m, then by ring, and then, for m > 0, as the real and imaginary c.
    """
    taps = _taps(side)
    radius = np.abs(taps)
    if side == 3:
        rings = [np.isclose(radius, r) for r in (0, 1, math.sqrt(2))]
    else:  # Soft rings look alike from every angle. The outermost must end within the kernel.
        widths = [0.6] * (side // 2) + [0.45]
        rings = [np.exp(-0.5 * ((radius - r) / width) ** 2) for r, width in enumerate(widths)]
    terms = []
    for m, parts in enumerate(([0], [1, 2], [3, 4])):
        for ring, c in itertools.product(rings[m > 0 :], (1, 1j)[: len(parts)]):
            z = c * ring * (taps / np.maximum(radius, 1)) ** m
            term = np.zeros((side**2, 5))
            term[:, parts] = np.stack([z.real, z.imag][: len(parts)], axis=1)
            terms.append(term * math.sqrt(len(parts)) / np.linalg.norm(z))
    return np.stack(terms, axis=-1)


@keras.saving.register_keras_serializable(package="capsules")
class PoseConv(keras.layers.Layer):
    """A convolution whose kernel is turned, at each place, to a capsule's pose there.

        y_j(t) = b_j + Σ_d Σ_c κ_cj(conj(p_j(t))·d)·f_c(t + d)

    The input and the pose turn together, so y only moves. Filter j follows capsule j mod P.

        spline:    κ(q) interpolates 5×5 control points bilinearly, as in the paper.
        harmonic:  κ(q) = Σ_{m ≤ 2} Σ_r Re(c_mr·R_r(|q|)·(q / |q|)^m), on rings R_r. Then
                   y = b + Σ_m Re(p̄^m·Z_m), where each Z_m is an ordinary convolution.

    Args:
        filters: J, a multiple of P.
        kernel_size: An odd number from 3.
        kernel_form: `harmonic` or `spline`.

    Input shape:
        Features [B, H, W, C] and poses [B, H, W, P, 2].

    Output shape:
        [B, H, W, J], from zero padding.
    """

    def __init__(
        self, filters: int, kernel_size: int = 3, kernel_form: str = "harmonic", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters = checks.count("filters", filters)
        self.kernel_size = checks.count("kernel_size", kernel_size, least=3)
        self.kernel_form = checks.one_of("kernel_form", kernel_form, KERNEL_FORMS)
        if self.kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, to have a centre; got {kernel_size}.")

    def build(self, input_shape: tuple) -> None:
        channels, types = input_shape[0][-1], input_shape[1][-2]
        if self.filters % types:
            raise ValueError(f"filters ({self.filters}) must be a multiple of {types} capsules.")
        if self.kernel_form == "spline":
            terms, inputs = _KNOTS**2, self.kernel_size**2
        else:
            terms = inputs = _harmonic_basis(self.kernel_size).shape[-1]
        self.kernel = self.add_weight(
            name="kernel",
            shape=(terms, channels, self.filters),
            initializer=keras.initializers.RandomNormal(0, math.sqrt(2 / (inputs * channels))),
        )
        self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def call(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        features, poses = inputs
        types = poses.shape[-2]
        pose = tuple(ops.reshape(z, [-1, types]) for z in ops.unstack(poses, axis=-1))  # [N, P]
        if self.kernel_form == "spline":
            outputs = self._spline(features, pose)
        elif types == 1 and features.shape[-1] < self.filters // 4:
            outputs = self._turn_inputs(features, pose)
        else:
            outputs = self._turn_outputs(features, pose)
        outputs = ops.reshape(outputs, [-1, *features.shape[1:3], self.filters])
        return outputs + self.bias

    def _patches(self, features: Tensor) -> Tensor:
        """f_c(t + d) as [taps, C, N]."""
        _, height, width, channels = features.shape
        planes = ops.reshape(ops.transpose(features, [3, 0, 1, 2]), [-1, height, width])
        shifted = ops.stack(list(itertools.chain(*neighbours(planes, self.kernel_size))))
        return ops.reshape(shifted, [self.kernel_size**2, channels, -1])

    def _turn_outputs(self, features: Tensor, pose: Pose) -> Tensor:
        """The harmonic form, as five convolutions and a blend."""
        side, types = self.kernel_size, pose[0].shape[-1]
        basis = constant(_harmonic_basis(side).reshape(side, side, 5, -1), features)
        kernels = ops.unstack(ops.einsum("rskt,tcj->krscj", basis, self.kernel))
        z, *turning = (ops.conv(features, kernel, 1, "same", "channels_last") for kernel in kernels)
        # A product is the quickest way to give each filter its capsule's pose.
        share = constant(np.tile(np.eye(types), self.filters // types), features)
        powers = (ops.reshape(p @ share, ops.shape(z)) for p in (*pose, *_SO2.compose(pose, pose)))
        return sum((p * part for p, part in zip(powers, turning, strict=True)), z)

    def _turn_inputs(self, features: Tensor, pose: Pose) -> Tensor:
        """The same, where one pose serves many filters of few channels: blend first."""
        basis, channels = _harmonic_basis(self.kernel_size), features.shape[-1]
        parts, terms = np.nonzero(np.abs(basis).sum(axis=0) > 1e-9)
        filters = constant(basis[:, parts, terms].T, features)
        responses = filters @ ops.reshape(self._patches(features), [len(basis), -1])
        pose = tuple(z[:, 0] for z in pose)
        powers = ops.stack([ops.ones_like(pose[0]), *pose, *_SO2.compose(pose, pose)])  # [5, N]
        turned = ops.reshape(responses, [len(parts), channels, -1])
        turned = ops.reshape(turned * gather(powers, parts)[:, None], [len(parts) * channels, -1])
        choice = constant(np.eye(basis.shape[-1])[terms], features)
        kernel = ops.reshape(ops.tensordot(choice, self.kernel, 1), [-1, self.filters])
        return ops.transpose(turned) @ kernel

    def _spline(self, features: Tensor, pose: Pose) -> Tensor:
        """Pools the taps into each capsule's 25 control points, and then applies the kernel."""
        channels, types = features.shape[-1], pose[0].shape[-1]
        taps = _taps(self.kernel_size) / (self.kernel_size // 2)
        offsets = tuple(constant(d, features) for d in (taps.real, taps.imag))
        # As in the authors' code, no gradient reaches the pose through the spline's corners.
        back = _SO2.inverse(tuple(ops.stop_gradient(z)[..., None] for z in pose))
        weights = spline_weights(*_SO2.compose(back, offsets))  # [N, P, taps, 25]
        pooled = ops.einsum("npdk,dcn->pnkc", weights, self._patches(features))
        kernel = ops.reshape(self.kernel, [_KNOTS**2, channels, -1, types])
        return ops.einsum("pnkc,kcgp->ngp", pooled, kernel)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[0][:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "kernel_form": self.kernel_form,
        }
