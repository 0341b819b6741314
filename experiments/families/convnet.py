"""The paper's convolutional baseline."""

from experiments.families.family import Family, Mode, paper, small, tiny

_PRESETS = {
    "paper": paper({}),
    "small": small({"conv_channels": (128, 64), "hidden_units": 512}),
    "tiny": tiny({"conv_channels": (8, 16), "hidden_units": 64}),
}


class Convolutional(Family):
    model = "ConvNet"
    summary = "The paper's baseline: a convolutional network, with labels."
    modes = {"cnn": Mode(_PRESETS, classes_setting="num_classes")}
