"""Finds the weights of ResNet-18 (Wightman, Touvron and Jégou, 2021; Apache 2.0)."""

import os
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy

REPOSITORY = "timm/resnet18.a1_in1k"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"  # Once cached, it needs no connection.
FILE = "model.safetensors"

_NORM_EPSILON = 1e-5


def fetched() -> Path:
    is_offline = os.environ.get("SPARSECAPS_OFFLINE", "") not in ("", "0")
    options: dict[str, Any] = {"revision": REVISION, "local_files_only": is_offline}
    try:
        return Path(huggingface_hub.hf_hub_download(REPOSITORY, FILE, **options))
    except Exception as error:  # Those of its HTTP client share no other base.
        raise ValueError(
            f"Cannot fetch ResNet-18 ({type(error).__name__}). Save "
            f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE} in a folder and give "
            "that as --stem_dir, or go without it: --preset=scratch (in Python, stem_dir=… or "
            "stem='scratch')."
        ) from error


def read(folder: str | None, shapes: dict[str, tuple]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each convolution's kernel [rows, columns, in, out] and bias, with its batch norm folded in.

    `shapes` has the kernels' shapes, under timm's names.
    """
    path = Path(folder).expanduser() / FILE if folder else fetched()
    if not path.is_file():
        raise ValueError(f"stem_dir must hold the {FILE} of {REPOSITORY}; there is no {path}.")
    try:
        stored = safetensors.numpy.load_file(path)
        weights = {name: _folded(stored, name) for name in shapes}
        if any(kernel.shape != shapes[name] for name, (kernel, _) in weights.items()):
            raise ValueError("its kernels have other shapes")
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or is not timm's ResNet-18 ({error}). Fetch it again."
        ) from error
    return weights


def _folded(stored: dict[str, np.ndarray], name: str) -> tuple[np.ndarray, np.ndarray]:
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + _NORM_EPSILON)
    kernel = gain * stored[f"{name}.weight"].transpose(2, 3, 1, 0)
    return kernel, stored[f"{norm}.bias"] - gain * stored[f"{norm}.running_mean"]
