"""Reads a `.keras` file of one of our models, which any backend may have saved."""

import dataclasses
import io
import json
import zipfile

import h5py
import keras
import numpy as np

import data
from capsules.base import ImageModel
from data.errors import reason
from experiments.cli.errors import UserError, note
from experiments.families.family import Family
from experiments.families.registry import FAMILIES
from experiments.runs import checkpoints
from experiments.runs.config import RunConfig
from experiments.storage import files

# Under mixed_float16 the outer optimizer only scales the loss, and counts nothing.
_STEP_COUNTERS = ("optimizer/inner_optimizer/vars/0", "optimizer/vars/0")


def convert(path: str) -> tuple[RunConfig, ImageModel, np.ndarray | None]:
    """The settings, the model, and the images that it was trained on, if the file knows them."""
    if not files.exists(path):
        raise UserError(f"There is no file {path}. Check --checkpoint.")
    try:
        with files.local_copy(path) as local, zipfile.ZipFile(local) as archive:
            checkpoints.check_whole(archive)
            family = _family(archive, path)
            # A run needs no optimizer, and the user's own may not load here.
            saved = keras.models.load_model(local, compile=False)
            step, trained_images = _step(archive), checkpoints.trained_images_in(archive)
    except (*checkpoints.DAMAGE, TypeError) as error:
        raise UserError(
            f"Cannot read {path} ({reason(error)}). It may be cut off, or from a newer sparsecaps."
        ) from error
    if not saved.built:
        raise UserError(f"The model in {path} has no weights. Fit it before you save it.")
    if not all(np.isfinite(weight).all() for weight in saved.get_weights()):
        raise UserError(f"The weights in {path} are not finite. Use an earlier checkpoint.")
    config = RunConfig(
        mode=family.mode_of(saved),
        preset=None,
        model=family.model,
        hparams=dataclasses.asdict(saved.hparams),
        data=None,
        preprocessing=_preprocessing(saved),
        max_steps=step,
        backdrop=saved.intake and saved.intake.backdrop,
    )
    model = config.untrained_model()
    model.set_weights(saved.get_weights())
    return config, model, trained_images


def _family(archive: zipfile.ZipFile, path: str) -> Family:
    stored = json.loads(archive.read("config.json"))
    for family in FAMILIES:
        if stored["registered_name"] == keras.saving.get_registered_name(family.model_class):
            return family
    raise UserError(
        f"{path} holds a {stored['class_name']}, and a run needs one of "
        f"{', '.join(family.model for family in FAMILIES)}."
    )


def _step(archive: zipfile.ZipFile) -> int:
    """0 for a model that was saved without its optimizer."""
    if progress := checkpoints.progress_in(archive):
        return progress.step
    with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
        return next((int(weights[name][()]) for name in _STEP_COUNTERS if name in weights), 0)


def _preprocessing(model: ImageModel) -> data.Preprocessing:
    """As the model's intake has it."""
    if (intake := model.intake) is None:
        note(
            "The model has no intake, so it does not say how its images were prepared. Those of "
            f"another size than {model.image_shape[0]}×{model.image_shape[1]} will be stretched "
            "to it, or padded if they are small digits."
        )
        return data.Preprocessing.for_shape(model.image_shape)
    shared = {field.name for field in dataclasses.fields(data.Preprocessing)}
    settings = {name: value for name, value in vars(intake).items() if name in shared}
    # A family's intake may leave out a margin that makes no difference to its model.
    settings["pad"] = (model.image_shape[0] - (intake.crop or intake.size)[0]) // 2
    return data.Preprocessing(**settings)
