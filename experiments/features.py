"""What a classifier is shown: a run's codes, or a control."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import scipy.ndimage
from sklearn.decomposition import PCA

import data
from capsules import FramedCaps
from experiments import framed_controls
from experiments.codes import CodeCache
from experiments.errors import UserError
from experiments.modes import MODES, PRESETS
from experiments.runs import Run

# From images to features [N, F].
Extractor = Callable[[data.Split], np.ndarray]

_PIXEL_COMPONENTS = 80
_PCA_VALUES = 2**25


@dataclasses.dataclass(frozen=True)
class Features:
    """`prepare` takes the classifier's training images, and returns the extractor."""

    prepare: Callable[[data.Split], Extractor]
    svm_gamma: float | str


def features_of(name: str, run: Run, source: data.Source, codes: CodeCache) -> Features:
    if name in ("pixels", "centred_pixels"):
        return Features(lambda split: _principal_pixels(split, name == "centred_pixels"), "scale")
    if name in framed_controls.DESCRIPTIONS:
        if not isinstance(run.model, FramedCaps):
            raise UserError(f"--features={name} needs a run of --preset=framed, or --pretrained.")
        prepare = functools.partial(framed_controls.searched_components, name, run.model)
        return Features(prepare, "scale")
    if name == "masked" and "mask" not in run.model.activation_names:
        raise UserError(f"--mode={run.config.mode} has no mask. Use --features=latent.")
    preset = PRESETS.get(run.config.preset or "")
    gamma = (preset and preset.svm_gamma) or MODES[run.config.mode].svm_gamma
    # Upstream chose its γ for MNIST, and for squashed codes, which EM's are not.
    if not source.is_mnist or run.config.hparams.get("routing_type") == "em":
        gamma = "scale"
    if name == "untrained":
        model = dataclasses.replace(run.config, precision="float32").untrained_model()
        # Untrained codes have another scale than the one that upstream chose γ for.
        codes, gamma = CodeCache(model, run.path("cache")), "scale"

    def extract(split: data.Split) -> np.ndarray:
        outputs = codes(split)
        latent = (
            outputs["latent"] * outputs["mask"][..., None]
            if name == "masked"
            else outputs["latent"]
        )
        return latent.reshape(len(latent), -1)

    return Features(lambda _: extract, gamma)


def centre(images: np.ndarray) -> np.ndarray:
    """Moves the centre of mass of each of [N, H, W, C] to the middle of its frame."""
    middle = (np.array(images.shape[1:3]) - 1) / 2
    centred = images.copy()
    for image, result in zip(images, centred, strict=True):
        if image.any():
            offset = middle - scipy.ndimage.center_of_mass(image.sum(axis=2))
            for channel in range(image.shape[2]):
                result[..., channel] = scipy.ndimage.shift(
                    image[..., channel], offset, order=1, mode="grid-constant"
                )
    return centred


def _principal_pixels(training: data.Split, centred: bool) -> Extractor:
    def flatten(images: np.ndarray) -> np.ndarray:
        return (centre(images) if centred else images).reshape(len(images), -1)

    count = max(_PIXEL_COMPONENTS, _PCA_VALUES // int(np.prod(training.image_shape)))
    sample = flatten(training.read(np.random.default_rng(0).permutation(len(training))[:count]))
    pca = PCA(min(_PIXEL_COMPONENTS, *sample.shape), random_state=0).fit(sample)
    return lambda split: np.concatenate([pca.transform(flatten(x)) for x in split.batches(1024)])
