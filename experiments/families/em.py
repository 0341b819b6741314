"""Matrix capsules with EM routing."""

from experiments.families.family import Family, Mode, paper, small, tiny

_SHORT_RUN = {"conv_kernel_size": 9, "routing": 2, "learning_rate": 0.01}
_SMALL = {"conv_channels": 128, "num_prime_capsules": 8, "capsule_types": (8, 16)}
_TINY = {"num_prime_capsules": 4, "capsule_types": (4,)}
_PRESETS = {
    "paper": paper({}, spans_run=True),
    "small": small(_SHORT_RUN | _SMALL, spans_run=True),
    "tiny": tiny(_SHORT_RUN | _TINY, spans_run=True),
}


class Matrix(Family):
    model = "MatrixCapsNet"
    summary = "Matrix capsules with EM routing, with labels."
    modes = {"em": Mode(_PRESETS, classes_setting="num_classes")}
    pad = 0  # As in its paper, which makes a third as many votes.
