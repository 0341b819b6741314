"""Whether the labels and the memory can serve a model, asked before it is allocated."""

import math

import data
from experiments.cli.errors import UserError, blame_settings
from experiments.families.registry import FAMILIES
from experiments.runs.config import RunConfig
from experiments.training.memory import available_memory

_RUNTIME_BYTES = 2**30


def check_fits(config: RunConfig, source: data.Source, host_share: float) -> None:
    model = config.new_model()
    if model.num_classes is not None:
        if source.class_names is None or source.train.labels is None:
            raise UserError(
                f"--mode={config.mode} needs labels with these settings, and {source.name} has "
                "none. Use --mode=sparse, or give labelled data."
            )
        if source.labels_are_identifiers:
            raise UserError(
                f"Most images of {source.name} have a label of their own, so its labels are "
                "identifiers and no classes. Use --mode=sparse, or label them by class."
            )
        if model.num_classes < len(source.class_names):
            raise UserError(
                f"The model has {model.num_classes} outputs for {len(source.class_names)} "
                "classes. Raise their number in --hparams_override, or leave it unset."
            )
    shape = config.preprocessing.input_shape
    batch_size = math.ceil(config.batch_size * host_share)
    try:
        with blame_settings():
            needed = _RUNTIME_BYTES + model.training_bytes(shape, batch_size)
    except UserError as error:
        raise UserError(f"{error} See --pad, --image_size and --hparams_override.") from error
    if needed > (available := available_memory()):
        what = f"Batches of {batch_size} images" if batch_size else "The weights for images"
        raise UserError(
            f"{what} of {shape[0]}×{shape[1]} need about "
            f"{needed / 2**30:.0f} GB of memory, and there are {available / 2**30:.0f} GB. "
            "Lower --image_size or --batch_size, or use --preset=small."
            + "".join(
                f" {text}" for family in FAMILIES for text in family.for_large_images(config.model)
            )
        )
