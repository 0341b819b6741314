"""Reads a checkpoint of the authors' code, and works out the model that wrote it."""

import math
import re
from typing import Any

import numpy as np
import tensorflow as tf

import data
from capsules.model import SparseCaps
from capsules.upstream import load_upstream_weights
from data.errors import reason
from experiments.cli.errors import UserError, blame_settings, note
from experiments.cli.overrides import check_names
from experiments.families.registry import family_of
from experiments.families.settings import all_hparams
from experiments.runs.config import RunConfig
from experiments.storage import files

_ENCODER = {
    "conv1/weights": 4,
    "conv1/biases": 1,
    "conv_capsule1/weights": 4,
    "conv_capsule1/biases": 4,
    "capsule2/weights": 3,
    "capsule2/biases": 2,
}
_DECODER = {
    f"recons/recons_{number}/{kind}": rank
    for number in (1, 2, 3)
    for kind, rank in (("weights", 2), ("biases", 1))
}
_BOOSTS = "boosting_weights/boosting_weights"
_STATE = ("freq_ema/freq_ema", _BOOSTS, "global_step")

Values = dict[str, np.ndarray]


def _find_prefix(path: str) -> str:
    """The newest checkpoint in a folder. Its `checkpoint` file names another machine's paths."""
    if not files.is_folder(path):
        prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
        if not files.exists(f"{prefix}.index"):
            raise UserError(
                f"There is no checkpoint at {path}. Unpack it if it is an archive, and give its "
                "folder or a prefix such as train/model.ckpt-30000."
            )
        return prefix
    prefixes = [
        files.join(folder, name.removesuffix(".index"))
        for folder, _, names in tf.io.gfile.walk(path)
        for name in names
        if name.endswith(".index") and not name.startswith(".")
    ]
    if not prefixes:
        raise UserError(f"{path} holds no checkpoint (no .index file). Check --checkpoint.")
    if len({prefix.rpartition("/")[0] for prefix in prefixes}) > 1:
        raise UserError(f"{path} holds checkpoints in several folders. Give one of those.")
    return max(prefixes, key=lambda prefix: int(re.sub(r"^.*?(\d*)$", r"0\1", prefix, count=1)))


def _read(prefix: str) -> Values:
    try:
        reader = tf.train.load_checkpoint(prefix)
        names = [name for name in (*_ENCODER, *_DECODER, *_STATE) if reader.has_tensor(name)]
        values = {name: np.asarray(reader.get_tensor(name)) for name in names}
    except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot read {prefix} ({reason(error)}). Its files may be cut off: fetch them again."
        ) from error
    required = _ENCODER | (_DECODER if values.keys() & _DECODER.keys() else {})
    for name, rank in required.items():
        if name not in values or values[name].ndim != rank:
            raise UserError(
                f"{prefix} has no variable {name} of rank {rank}, so it is not from upstream's "
                "capsule model. Check --checkpoint."
            )
        if not np.isfinite(values[name]).all():
            raise UserError(f"{name} in {prefix} is not finite. Use an earlier checkpoint.")
    return values


def _image_size(values: Values, channels: int) -> tuple[int, int]:
    if "recons/recons_3/biases" not in values:
        raise UserError("The checkpoint has no decoder to tell the image size. Pass --image_size.")
    pixels = values["recons/recons_3/biases"].size // channels
    if (side := math.isqrt(pixels)) ** 2 != pixels:
        raise UserError(
            f"The decoder draws {pixels} pixels, which is no square. Pass --image_size."
        )
    return side, side


def _sizes(values: Values, image_size: tuple[int, int]) -> dict[str, Any]:
    types, atoms = values["conv_capsule1/biases"].shape[:2]
    capsules, latent_atoms = values["capsule2/biases"].shape
    same_positions = math.prod(math.ceil(side / 2) for side in image_size)
    sizes = {
        "conv_channels": values["conv1/weights"].shape[3],
        "conv_kernel_size": values["conv1/weights"].shape[0],
        "prime_kernel_size": values["conv_capsule1/weights"].shape[0],
        "num_prime_capsules": types,
        "num_prime_atoms": atoms,
        "num_latent_capsules": capsules,
        "num_latent_atoms": latent_atoms,
        "num_latent_layers": 1,
        "routing_type": "dynamic",
        "padding": "same" if len(values["capsule2/weights"]) == types * same_positions else "valid",
        "remake": "recons/recons_3/biases" in values,
    }
    if sizes["remake"]:
        sizes["decoder_units"] = tuple(values[f"recons/recons_{n}/biases"].size for n in (1, 2))
    return sizes


def convert(
    path: str, mode: str | None, given: dict[str, Any], image_size: tuple[int, int] | None
) -> tuple[RunConfig, SparseCaps]:
    values = _read(_find_prefix(path))
    channels = values["conv1/weights"].shape[2]
    image_size = image_size or _image_size(values, channels)
    sizes = _sizes(values, image_size)
    family = family_of(SparseCaps.__name__)
    check_names("hparams_override", given, all_hparams(family, {}))
    hparams = all_hparams(family, family.modes[mode or "sparse"].hparams | sizes | given)
    for name, size in sizes.items():
        if hparams[name] != size:
            raise UserError(
                f"--hparams_override sets {name} to {hparams[name]}, but in the checkpoint it "
                f"is {size}. Leave it out."
            )
    if hparams["mask_type"] == "weighted-routing" and _BOOSTS not in values:
        if mode is None and "mask_type" not in given:
            raise UserError(
                "The checkpoint has no boosts, so it may not be of a sparse model. "
                "Say how it was trained, with --mode."
            )
        note("The checkpoint has no boosts, so all are 1.")

    config = RunConfig(
        mode=mode or "sparse",
        preset=None,
        model=family.model,
        hparams=hparams,
        data=None,
        preprocessing=data.Preprocessing.for_shape((*image_size, channels)),
        max_steps=int(values.get("global_step", 0)),
        chosen=sorted(given),
    )
    model = config.untrained_model()
    assert isinstance(model, SparseCaps)
    with blame_settings():
        load_upstream_weights(model, values)
    return config, model
