"""What TensorBoard shows of a run."""

import collections
import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.plugins import projector
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import summary as custom_scalar

import data
from capsules import SparseMask
from capsules.base import ImageModel
from experiments import figures, files, probes
from experiments.config import RunConfig

LOSS_PERIOD = 10
CAPSULE_PERIOD = 50

_SHOWN_IMAGES = 8
_PROJECTED_IMAGES = 512
_THUMBNAIL_SIDE = 64


def _event_files(folder: str) -> list[str]:
    return [files.join(folder, name) for name in files.names_in(folder) if "tfevents" in name]


def _events(path: str) -> Iterator[tf.compat.v1.Event]:
    with contextlib.suppress(tf.errors.DataLossError):  # A killed writer leaves half a record.
        yield from tf.compat.v1.train.summary_iterator(path)


def read_scalars(folder: str) -> dict[str, dict[int, float]]:
    """Each curve in a log folder, as {tag: {step: value}}."""
    curves: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for path in _event_files(folder):
        for event in _events(path):
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == "scalars":
                    curves[value.tag][event.step] = float(tf.make_ndarray(value.tensor))
    return dict(curves)


def forget_after(folder: str, step: int) -> None:
    """Drops what a killed trainer logged past its checkpoint, which is about to be redone."""
    for path in _event_files(folder):
        events = list(_events(path))
        kept = [event for event in events if step and event.step <= step]
        if not kept:
            files.remove(path)
        elif len(kept) < len(events):
            with files.writing(path) as draft, tf.io.TFRecordWriter(draft) as writer:
                for event in kept:
                    writer.write(event.SerializeToString())


class Summaries:
    """Writes curves as training goes, and pictures and codes at each checkpoint."""

    def __init__(
        self, folder: str, config: RunConfig, model: ImageModel, source: data.Source, step: int
    ) -> None:
        self._folder, self._model, self._class_names = folder, model, source.class_names
        chosen = np.random.default_rng(0).permutation(len(source.test))[:_PROJECTED_IMAGES]
        self._examples = config.preprocessing.apply(source.test.take(chosen))
        self._pending: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._masks = probes.masks_of(model)

        forget_after(folder, step)
        with files.blame_disk(folder):
            self._writer = tf.summary.create_file_writer(
                folder, max_queue=1000, flush_millis=10_000
            )
        if step == 0:
            with self._writing(step):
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

    def add_checkpoint(self, step: int) -> None:
        """Raises FloatingPointError, and writes nothing, if the model's outputs are not finite."""
        images = self._examples.read(slice(None))
        outputs = probes.outputs_of(self._model, images)
        if not all(np.isfinite(value).all() for value in outputs.values()):
            raise FloatingPointError
        with self._writing(step):
            shown = {name: value[:_SHOWN_IMAGES] for name, value in outputs.items()}
            pictures = {}
            if "reconstruction" in outputs:
                pairs = np.stack([images[:_SHOWN_IMAGES], shown["reconstruction"]])
                pictures["inputs_and_reconstructions"] = figures.mosaic(pairs)
            if "reconstruction" in outputs and "mask" in outputs:
                alone = probes.each_capsule_alone(self._model, shown["latent"])
                inputs = images[:_SHOWN_IMAGES, None]
                pictures["input_then_each_capsule"] = figures.mosaic(np.hstack([inputs, alone]))
            if "support" in outputs:
                supports = probes.supports_by_layer(self._model, outputs, f"step {step}")
                chart = figures.ranked_support(supports)
                pictures["ranked_routing_support"] = figures.to_pixels(chart)
            for name, picture in pictures.items():
                tf.summary.image(name, picture[None])
            if self._model.hparams.verbose:
                for weight in self._model.trainable_weights:
                    tf.summary.histogram(
                        f"weights/{'/'.join(weight.path.split('/')[-2:])}", weight.numpy()
                    )
            self._writer.flush()
        self._project(images, outputs)

    def _project(self, images: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        def write_table(name: str, rows: list) -> str:
            lines = ["\t".join(re.sub(r"[\t\r\n]", " ", str(cell)) for cell in row) for row in rows]
            files.write_text(files.join(self._folder, name), "\n".join(lines) + "\n")
            return name

        columns: dict[str, list] = {}
        if self._examples.labels is not None and self._class_names:
            labels = self._examples.labels.reshape(len(images), -1)
            columns["label"] = [" & ".join(self._class_names[i] for i in row) for row in labels]
        columns["image"] = list(self._examples.names or range(len(images)))
        columns["top capsule"] = list(probes.top_capsule(outputs))

        side = math.ceil(math.sqrt(len(images)))
        thumbnails = images
        if (shrink := max(images.shape[1:3]) / _THUMBNAIL_SIDE) > 1:
            size = [max(1, round(length / shrink)) for length in images.shape[1:3]]
            thumbnails = tf.image.resize(images, size, "area").numpy()
        cells = np.zeros((side * side, *thumbnails.shape[1:]), np.float32)
        cells[: len(images)] = thumbnails
        sprite = figures.mosaic(cells.reshape(side, side, *cells.shape[1:]), gap=0)
        with files.writing(files.join(self._folder, "sprite.png")) as draft:
            Image.fromarray(sprite).save(draft)

        codes = outputs["latent"].reshape(len(images), -1)
        config = projector.ProjectorConfig()
        embedding = config.embeddings.add(
            tensor_name="codes",
            tensor_path=write_table("codes.tsv", np.char.mod("%.5g", codes).tolist()),
            metadata_path=write_table(
                "labels.tsv", [list(columns), *zip(*columns.values(), strict=True)]
            ),
        )
        embedding.sprite.image_path = "sprite.png"
        height, width = figures.displayable(thumbnails[0]).shape[:2]
        embedding.sprite.single_image_dim.extend([width, height])
        files.write_text(files.join(self._folder, "projector_config.pbtxt"), str(config))

    def close(self) -> None:
        with contextlib.suppress(*files.FILE_ERRORS):  # A full disk has been reported already.
            self._writer.close()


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
