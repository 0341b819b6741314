"""The two ways in which objects may explain parts: each one's layer, outputs and loss terms."""

from typing import ClassVar

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.inputs.batches import Tensors
from capsules.outputs import Output
from capsules.scae import sparsity
from capsules.scae.hparams import StackedHParams
from capsules.scae.objects import ObjectCaps, explain_parts
from capsules.scae.wholes import WholeCaps, balanced

Terms = dict[str, tuple[float, Tensor]]  # By name: its weight, and its value [B].


class PartByPart:
    """The authors': each part chooses an object, and four terms keep the choices sparse."""

    details: ClassVar = {
        "part_fits": Output("parts", "The log-likelihood of each part's pose under the votes."),
        "deformations": Output("objects", "Half the squared size of each one's deformations."),
    }

    def __init__(self, hparams: StackedHParams) -> None:
        self.hparams = hparams
        self.noisy_logits = hparams.num_objects * (1 + hparams.num_parts)

    def layer(self, dtype: keras.DTypePolicy) -> keras.Layer:
        hparams = self.hparams
        layer = ObjectCaps(
            hparams.num_parts,
            hidden_units=hparams.object_units,
            num_features=hparams.object_features,
            dtype=dtype,
            name="object_caps",
        )
        layer.build((None, hparams.num_objects, hparams.summary_width))
        return layer

    def outputs(self, layer: keras.Layer, inputs: list[Tensor], noise: Tensor | None) -> Tensors:
        summaries, x, _ = inputs
        if noise is not None:
            noise = ops.reshape(noise, [-1, self.hparams.num_objects, 1 + self.hparams.num_parts])
        objects = layer(summaries, noise=noise)
        fits, posterior = explain_parts(objects, x)
        return {
            "latent": ops.exp(ops.max(objects["log_presences"], axis=2, keepdims=True)),
            "mass": ops.sum(posterior, axis=2),
            "object_poses": objects["poses"],
            "part_fits": fits,
            "deformations": objects["deformations"],
        }

    def terms(self, outputs: Tensors) -> Terms:
        h = self.hparams
        p, n = outputs["latent"][..., 0], outputs["mass"] / h.num_parts
        d = ops.stop_gradient(outputs["part_presences"])
        return {
            "parts": (1, -ops.sum(d * outputs["part_fits"], axis=1)),
            "deformation": (h.deformation_weight, ops.sum(outputs["deformations"], axis=1)),
            "prior_within": (h.prior_within_weight, sparsity.prior_within(p, h.target_presence)),
            "prior_between": (h.prior_between_weight, sparsity.prior_between(p, h.num_clusters)),
            "posterior_within": (h.posterior_within_weight, sparsity.posterior_within(n)),
            "posterior_between": (-h.posterior_between_weight, sparsity.posterior_between(n)),
        }


class AsAWhole:
    """Ours: each image is shared among the objects that fit all its parts best."""

    details: ClassVar = {
        "object_fits": Output("objects", "The log-likelihood of all the parts under each one."),
        "log_presences": Output("objects", "The logarithm of each one's presence."),
    }
    noisy_logits = 0

    def __init__(self, hparams: StackedHParams) -> None:
        self.hparams = hparams

    def layer(self, dtype: keras.DTypePolicy) -> keras.Layer:
        h = self.hparams
        sizes = {"hidden_units": h.object_units, "num_deformations": h.num_deformations}
        layer = WholeCaps(**sizes, dtype=dtype, name="object_caps")
        parts = (None, h.num_parts)
        layer.build([(None, h.num_objects, h.summary_width), (*parts, 6), parts])
        return layer

    def outputs(self, layer: keras.Layer, inputs: list[Tensor], noise: Tensor | None) -> Tensors:
        objects = layer(inputs)
        return {
            "latent": ops.exp(objects["log_presences"])[..., None],
            "mass": self.hparams.num_parts * ops.softmax(self.hparams.sharpness * objects["fits"]),
            "object_poses": objects["poses"],
            "object_fits": objects["fits"],
            "log_presences": objects["log_presences"],
        }

    def terms(self, outputs: Tensors) -> Terms:
        shares = balanced(self.hparams.sharpness * outputs["object_fits"])
        surprise = -ops.sum(shares * outputs["log_presences"], axis=1)
        return {
            "parts": (1, -ops.sum(shares * outputs["object_fits"], axis=1)),
            "presence": (self.hparams.presence_weight, surprise),
        }


def objective_of(hparams: StackedHParams) -> PartByPart | AsAWhole:
    return AsAWhole(hparams) if hparams.likelihood == "whole" else PartByPart(hparams)
