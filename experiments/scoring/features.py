"""What a classifier is shown: a run's codes, or a control."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import scipy.ndimage
from sklearn.decomposition import PCA

import data
from capsules.outputs import Role
from experiments.cli.errors import UserError
from experiments.families.registry import FAMILIES
from experiments.probing.streaming import Extractor
from experiments.runs.code_cache import CodeCache
from experiments.runs.run import Run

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
    family = run.config.family
    if name in family.controls:
        if name in run.model.names_of(Role.CODE):
            return Features(lambda _: lambda split: codes(split)[name], "scale")
        return Features(functools.partial(family.control, name, run.model), "scale")
    if owner := next((other for other in FAMILIES if name in other.controls), None):
        flags = f"--mode={next(iter(owner.modes))} --preset={owner.presets[0]}"
        raise UserError(f"--features={name} needs a run of {owner.model}, as from {flags}.")
    if name == "masked" and not run.model.sparse_masks():
        raise UserError(f"--mode={run.config.mode} has no mask. Use --features=latent.")
    gamma = family.svm_gamma(run.model) if source.is_mnist else "scale"
    if name == "untrained":
        model = run.config.inference_model()
        # Untrained codes have another scale than the one that upstream chose γ for.
        codes, gamma = CodeCache(model, run.path("cache")), "scale"

    def extract(split: data.Split) -> np.ndarray:
        outputs = codes(split)
        code = outputs["latent"]
        if name == "masked":
            code = outputs[run.model.masked_output] * outputs["mask"][..., None]
        return code.reshape(len(code), -1)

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
