"""Linear routing on SO(2) from two moments of the votes. It equals `GroupRouting.route`.

The agreement s = (1 + Re(p̄v)) / 2 is linear in the vote, so every sum that routing takes is
made of m1 = Σ a·v and m2 = Σ a·v², which no iteration changes. With mass = Σ a·|v|²:

    Σ a·Re(p̄v)·v = (mass·p + m2·p̄) / 2
"""

from keras import ops

from capsules.backend import Tensor
from capsules.group.groups import Pose, unit
from capsules.group.routing import GroupRouting
from capsules.layers.ops import cos_and_sin


def route(
    routing: GroupRouting, poses: Pose, activations: Tensor, angles: Tensor
) -> tuple[Pose, Tensor]:
    """Routes the votes p·exp(iθ): poses and activations [I, 1, N] and θ [I, J, N] → [J, N]."""
    x, y = poses
    has_pose = ops.cast(x * x + y * y > 0.5, x.dtype)
    # atan2 has no gradient at the origin, so a missing pose is given an angle and no weight.
    cos, sin = cos_and_sin(angles + ops.arctan2(y, x + (1 - has_pose)))
    weights = activations * has_pose
    weighted_cos, weighted_sin = weights * cos, weights * sin
    mass, m1_x, m1_y, xx, xy = (
        ops.sum(term, 0)
        for term in (weights, weighted_cos, weighted_sin, weighted_cos * cos, weighted_cos * sin)
    )
    yy = mass - xx  # [[xx, xy], [xy, yy]] = Σ a·v·vᵀ is m2 as a matrix.

    pose, total_weight = unit(m1_x, m1_y), ops.sum(activations, 0)
    sum_x, sum_y, scale = m1_x, m1_y, 0.5
    weight = total_weight
    for _ in range(routing.iterations):  # Twice Σ w and Σ w·v.
        x, y = pose
        weight = total_weight + m1_x * x + m1_y * y
        sum_x, sum_y, scale = m1_x + xx * x + xy * y, m1_y + xy * x + yy * y, 0.25
        pose = unit(0.5 * sum_x, 0.5 * sum_y)
    agreement = scale * (weight + sum_x * pose[0] + sum_y * pose[1])
    count = ops.sum(ops.cast(activations > 0, activations.dtype), 0)
    return pose, routing.activate(agreement, count)
