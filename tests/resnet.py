"""A file like timm's ResNet-18, of random weights, and that network in plain NumPy."""

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view


def write_random_weights(folder):
    generator, weights = np.random.default_rng(0), {}

    def add(conv, norm, outputs, inputs, side):
        shape = (outputs, inputs, side, side)
        weights[f"{conv}.weight"] = generator.normal(0, (inputs * side**2) ** -0.5, shape)
        for name in ("weight", "running_var"):
            weights[f"{norm}.{name}"] = generator.uniform(0.5, 1.5, outputs)
        for name in ("bias", "running_mean"):
            weights[f"{norm}.{name}"] = generator.normal(0, 0.1, outputs)

    add("conv1", "bn1", 64, 3, 7)
    for layer, inputs, width in [(1, 64, 64), (2, 64, 128), (3, 128, 256), (4, 256, 512)]:
        for block in (0, 1):
            name = f"layer{layer}.{block}"
            add(f"{name}.conv1", f"{name}.bn1", width, width if block else inputs, 3)
            add(f"{name}.conv2", f"{name}.bn2", width, width, 3)
        if layer > 1:
            add(f"layer{layer}.0.downsample.0", f"layer{layer}.0.downsample.1", width, inputs, 1)
    folder.mkdir(parents=True, exist_ok=True)
    single = {name: np.float32(value) for name, value in weights.items()}
    safetensors.numpy.save_file(single, folder / "model.safetensors")
    return folder


def third_stage(folder, image):
    """[S, S, 3], standardized → [S / 16, S / 16, 256], in float64."""
    weights = safetensors.numpy.load_file(folder / "model.safetensors")

    def windows(x, side, stride, fill=0.0):
        x = np.pad(x, [(side // 2,), (side // 2,), (0,)], constant_values=fill)
        return sliding_window_view(x, (side, side), (0, 1))[::stride, ::stride]

    def normed(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        y = np.tensordot(windows(x, kernel.shape[2], stride), kernel, ([2, 3, 4], [1, 2, 3]))
        y = (y - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return y * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = normed(np.float64(image), "conv1", "bn1", 2).clip(0)
    x = windows(x, 3, 2, -np.inf).max(axis=(3, 4))
    for name in ("layer1.0", "layer1.1", "layer2.0", "layer2.1", "layer3.0", "layer3.1"):
        shrinks = f"{name}.downsample.0.weight" in weights
        y = normed(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks).clip(0)
        kept = normed(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        x = (normed(y, f"{name}.conv2", f"{name}.bn2") + kept).clip(0)
    return x
