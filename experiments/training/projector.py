"""The codes, labels and thumbnails that TensorBoard's projector shows."""

import math
import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.plugins import projector

import data
from experiments.probing import plots, probes
from experiments.probing.streaming import Outputs
from experiments.storage import files

_THUMBNAIL_SIDE = 64
_CODES, _LABELS, _SPRITE = "codes.tsv", "labels.tsv", "sprite.png"
_MARK = "projected-step-"


def project(
    folder: str,
    step: int,
    examples: data.Split,
    outputs: Outputs,
    class_names: Sequence[str] | None,
) -> None:
    with files.writing(files.join(folder, _CODES)) as draft:
        np.savetxt(draft, outputs["latent"].reshape(len(examples), -1), "%.5g", "\t")
    _write_labels(folder, examples, outputs, class_names)
    config = projector.ProjectorConfig()
    # TensorBoard caches codes by their name.
    embedding = config.embeddings.add(
        tensor_name=f"codes at step {step}", tensor_path=_CODES, metadata_path=_LABELS
    )
    embedding.sprite.image_path = _SPRITE
    embedding.sprite.single_image_dim.extend(_write_sprite(folder, examples.read(slice(None))))
    files.write_text(files.join(folder, "projector_config.pbtxt"), str(config))
    _mark_as_new(folder, step)


def _mark_as_new(folder: str, step: int) -> None:
    """A running TensorBoard reads the folder again only when its TensorFlow checkpoint changes."""
    name = f"{_MARK}{step}"
    with files.blame_disk(folder):
        tf.raw_ops.SaveV2(
            prefix=files.join(folder, name),
            tensor_names=["step"],
            shape_and_slices=[""],
            tensors=[step],
        )
    files.write_text(files.join(folder, "checkpoint"), f'model_checkpoint_path: "{name}"\n')
    for other in files.names_in(folder):
        if other.startswith(_MARK) and not other.startswith(f"{name}."):
            files.remove(files.join(folder, other))


def _write_labels(
    folder: str, examples: data.Split, outputs: Outputs, class_names: Sequence[str] | None
) -> None:
    columns: dict[str, list] = {}
    if examples.labels is not None and class_names:
        labels = examples.labels.reshape(len(examples), -1)
        columns["label"] = [" & ".join(class_names[i] for i in row) for row in labels]
    columns["image"] = list(examples.names or range(len(examples)))
    columns["top capsule"] = list(probes.top_capsule(outputs))
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    lines = ["\t".join(re.sub(r"[\t\r\n]", " ", str(cell)) for cell in row) for row in rows]
    files.write_text(files.join(folder, _LABELS), "\n".join(lines) + "\n")


def _write_sprite(folder: str, images: np.ndarray) -> tuple[int, int]:
    """Returns the width and the height of a thumbnail."""
    if (shrink := max(images.shape[1:3]) / _THUMBNAIL_SIDE) > 1:
        size = [max(1, round(length / shrink)) for length in images.shape[1:3]]
        images = tf.image.resize(images, size, "area").numpy()
    side = math.ceil(math.sqrt(len(images)))
    cells = np.zeros((side * side, *images.shape[1:]), np.float32)
    cells[: len(images)] = images
    sprite = plots.mosaic(cells.reshape(side, side, *cells.shape[1:]), gap=0)
    with files.writing(files.join(folder, _SPRITE)) as draft:
        Image.fromarray(sprite).save(draft, compress_level=1)
    return sprite.shape[1] // side, sprite.shape[0] // side
