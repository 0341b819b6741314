"""Controls for a framed model: its own frame and search, with a PCA in place of the capsules."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from sklearn.decomposition import PCA

import data
from capsules import FramedCaps
from capsules.framed.edges import oriented_edges
from capsules.framed.model import search_weights
from experiments.probing.streaming import Extractor, batch_size_for

DESCRIPTIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "framed_pixels": tf.identity,
    "framed_edges": oriented_edges,
}

_KEPT, _JUDGING = 80, 30  # Components in the features, and in the error that weighs a view.
_PCA_IMAGES = 20_000


def searched_components(name: str, model: FramedCaps, training: data.Split) -> Extractor:
    """Fits the PCA to upright views of `training`, and returns the extractor."""
    batch = batch_size_for(model, training.image_shape)

    @tf.function(reduce_retracing=True, autograph=False)
    def describe(images: tf.Tensor, search: bool) -> tf.Tensor:
        views, _ = (model.search_frames if search else model.upright_frame)(images)
        described = DESCRIPTIONS[name](tf.reshape(views, [-1, *views.shape[2:]]))
        return tf.reshape(described, [tf.shape(images)[0], views.shape[1], -1])  # [B, V, F]

    sample = training.take(np.random.default_rng(0).permutation(len(training))[:_PCA_IMAGES])
    upright = np.concatenate([describe(images, False)[:, 0] for images in sample.batches(batch)])
    pca = PCA(min(_KEPT, *upright.shape), random_state=0).fit(upright)

    def pooled(images: np.ndarray) -> np.ndarray:
        views = describe(images, True).numpy()
        centred = views - pca.mean_
        components = centred @ pca.components_.T  # [B, V, K]
        lost = np.square(centred).sum(2) - np.square(components[..., :_JUDGING]).sum(2)
        errors = np.maximum(lost, 0) / np.maximum(np.square(views).sum(2), 1e-6)
        weights = search_weights(errors, model.hparams.search_sharpness)
        return np.einsum("bv,bvk->bk", weights, components)

    return lambda split: np.concatenate([pooled(images) for images in split.batches(batch)])
