"""Linear routing on SO(2) from two moments of the votes. It equals `GroupRouting.route`.

The agreement s = (1 + Re(p̄v)) / 2 is linear in the vote, so every sum that routing takes is
made of m1 = Σ a·v and m2 = Σ a·v², which no iteration changes. With mass = Σ a·|v|²:

    Σ a·Re(p̄v)·v = (mass·p + m2·p̄) / 2
"""

from collections.abc import Callable

import tensorflow as tf

from capsules.group.groups import Pose, unit
from capsules.group.routing import GroupRouting


@tf.custom_gradient
def _cos_and_sin(angles: tf.Tensor) -> tuple[Pose, Callable]:
    cos, sin = tf.cos(angles), tf.sin(angles)  # Autodiff would compute both again.
    return (cos, sin), lambda d_cos, d_sin: d_sin * cos - d_cos * sin


def route(
    routing: GroupRouting, poses: Pose, activations: tf.Tensor, angles: tf.Tensor
) -> tuple[Pose, tf.Tensor]:
    """Routes the votes p·exp(iθ): poses and activations [I, 1, N] and θ [I, J, N] → [J, N]."""
    x, y = poses
    has_pose = tf.cast(x * x + y * y > 0.5, x.dtype)
    # atan2 has no gradient at the origin, so a missing pose is given an angle and no weight.
    cos, sin = _cos_and_sin(angles + tf.atan2(y, x + (1 - has_pose)))
    weights = activations * has_pose
    weighted_cos, weighted_sin = weights * cos, weights * sin
    mass, m1_x, m1_y, xx, xy = (
        tf.reduce_sum(term, 0)
        for term in (weights, weighted_cos, weighted_sin, weighted_cos * cos, weighted_cos * sin)
    )
    yy = mass - xx  # [[xx, xy], [xy, yy]] = Σ a·v·vᵀ is m2 as a matrix.

    pose, total_weight = unit(m1_x, m1_y), tf.reduce_sum(activations, 0)
    sum_x, sum_y, scale = m1_x, m1_y, 0.5
    weight = total_weight
    for _ in range(routing.iterations):  # Twice Σ w and Σ w·v.
        x, y = pose
        weight = total_weight + m1_x * x + m1_y * y
        sum_x, sum_y, scale = m1_x + xx * x + xy * y, m1_y + xy * x + yy * y, 0.25
        pose = unit(0.5 * sum_x, 0.5 * sum_y)
    agreement = scale * (weight + sum_x * pose[0] + sum_y * pose[1])
    count = tf.reduce_sum(tf.cast(activations > 0, activations.dtype), 0)
    return pose, routing.activate(agreement, count)
