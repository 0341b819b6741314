"""What TensorBoard shows of a run."""

import collections
import contextlib
import json
import re
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import summary as custom_scalar
from tensorboard.plugins.hparams import api as hparams_tab

import data
from capsules import SparseMask
from capsules.base import ImageModel
from capsules.inputs.batches import sample_size
from experiments.probing import plots, probes
from experiments.runs.config import RunConfig
from experiments.runs.logs import forget_after
from experiments.storage import files
from experiments.training.held_out import HeldOut
from experiments.training.projector import project

LOSS_PERIOD = 10
CAPSULE_PERIOD = 50

_SHOWN_IMAGES = 8


class Summaries:
    """Writes curves as training goes, and held-out scores, pictures and codes at checkpoints."""

    def __init__(
        self,
        run_folder: str,
        config: RunConfig,
        model: ImageModel,
        source: data.Source,
        trained_images: np.ndarray,
        step: int,
    ) -> None:
        self._folder = folder = files.join(run_folder, "logs")
        self._model, self._class_names = model, source.class_names
        self._held_out = HeldOut(config, source, trained_images)
        most = sample_size(config.preprocessing.input_shape)
        projected = min(config.recipe.watched_images // 2, most)
        chosen = np.random.default_rng(0).permutation(len(source.test))[:projected]
        self._examples = config.preprocessing.apply(source.test.take(chosen))
        self._pending: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._masks = model.sparse_masks()

        forget_after(folder, step)
        with files.blame_disk(folder):
            self._writer = tf.summary.create_file_writer(
                folder, max_queue=1000, flush_millis=10_000
            )
        with self._writing(step):
            hparams_tab.hparams(_tabulated(config), trial_id=run_folder)
            if step == 0:
                text = json.dumps(config.to_json(), indent=2)
                # Indented, it is a block of code, in which no name is read as markup.
                tf.summary.text("configuration", re.sub(r"(?m)^", "    ", text))
                if self._masks:
                    tf.summary.experimental.write_raw_pb(_chart_layout(self._masks))

    @contextlib.contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        with files.blame_disk(self._folder), self._writer.as_default(step):
            yield

    def add_step(self, step: int, statistics: dict[str, np.ndarray], is_last: bool) -> None:
        """Takes one step's means over the batch. A point is the mean since the one before."""
        for name, value in statistics.items():
            self._pending[name].append(value)
        if step % LOSS_PERIOD and not is_last:
            return
        with self._writing(step):
            for name, value in statistics.items():
                if value.ndim == 0:
                    tag = name if name == "loss" else f"loss/{name}"
                    tf.summary.scalar(tag, self._take(name))
            tf.summary.scalar("learning_rate", self._model.optimizer.learning_rate)
            if is_last or step % CAPSULE_PERIOD == 0:
                for suffix, mask in self._masks.items():
                    self._add_capsule_curves(suffix, mask)

    def _add_capsule_curves(self, suffix: str, mask: SparseMask) -> None:
        wins, keeps_frequency = self._take(f"wins{suffix}"), mask.mask_type == "weighted-routing"
        curves = {
            f"win_frequency{suffix}/capsule": mask.frequency.numpy() if keeps_frequency else wins,
            f"boost{suffix}/capsule": mask.boost.numpy(),
            f"ranked_support{suffix}/rank": self._take(f"ranked_support{suffix}"),
        }
        for name, values in curves.items():
            for index, value in enumerate(values):
                tf.summary.scalar(f"{name}_{index:02d}", value)

    def _take(self, name: str) -> np.ndarray:
        return np.mean(self._pending.pop(name), axis=0)

    @plots.styled()
    def add_checkpoint(self, step: int) -> None:
        """Raises FloatingPointError, and writes nothing, if the model's outputs are not finite."""
        images = self._examples.read(slice(None))
        outputs = probes.finite_outputs_of(self._model, images)
        scores = self._held_out.measure(self._model)
        with self._writing(step):
            # The HParams tab shows the first few tags in the alphabet, so these precede `boost`.
            for name, score in scores.items():
                tf.summary.scalar(f"at_checkpoint/held_out_{name}", score)
            shown = {name: value[:_SHOWN_IMAGES] for name, value in outputs.items()}
            pictures = {}
            if "reconstruction" in outputs:
                pairs = np.stack([images[:_SHOWN_IMAGES], shown["reconstruction"]])
                pictures["inputs_and_reconstructions"] = plots.mosaic(pairs)
            if probes.draws_capsules(self._model):
                alone = probes.each_capsule_alone(self._model, shown["latent"])
                inputs = images[:_SHOWN_IMAGES, None]
                pictures["input_then_each_capsule"] = plots.mosaic(np.hstack([inputs, alone]))
            if self._masks:
                supports = probes.supports_by_layer(self._model, outputs, f"step {step}")
                chart = plots.ranked_support(supports, f"{len(images)} images, not shifted")
                pictures["ranked_routing_support"] = plots.to_pixels(chart)
            for name, picture in pictures.items():
                tf.summary.image(name, picture[None])
            if self._model.hparams.verbose:
                for weight in self._model.trainable_weights:
                    tf.summary.histogram(
                        f"weights/{'/'.join(weight.path.split('/')[-2:])}", weight.numpy()
                    )
            self._writer.flush()
        project(self._folder, step, self._examples, outputs, self._class_names)

    def close(self) -> None:
        with contextlib.suppress(*files.errors()):  # A full disk has been reported already.
            self._writer.close()


def _tabulated(config: RunConfig) -> dict[str, bool | int | float | str]:
    """The run's settings, as the kinds of value that the HParams tab takes."""
    settings = config.settings | {"dataset": config.data and config.data.description}
    return {
        name: value if isinstance(value, bool | int | float | str) else json.dumps(value)
        for name, value in settings.items()
    }


def _chart_layout(suffixes: Iterable[str]) -> bytes:
    """Puts the curves of all the capsules of a layer into one chart, under Custom Scalars."""
    categories = [
        layout_pb2.Category(
            title=f"capsules of layer {suffix[1:]}" if suffix else "capsules",
            chart=[
                layout_pb2.Chart(
                    title=name.replace("_", " "),
                    multiline=layout_pb2.MultilineChartContent(tag=[f"{name}{suffix}/.*"]),
                )
                for name in ("win_frequency", "boost", "ranked_support")
            ],
        )
        for suffix in suffixes
    ]
    layout = layout_pb2.Layout(category=categories)
    return custom_scalar.pb(layout).SerializeToString()
