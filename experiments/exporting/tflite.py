"""A model's encoder as a TFLite (LiteRT) file."""

from pathlib import Path

import tensorflow as tf

from capsules.tuned.devices import tracing_for_tflite
from experiments.cli.errors import UserError
from experiments.cli.runtime import held_back_stderr
from experiments.exporting.encoder import traced_encoder
from experiments.runs.choices import RunChoice
from experiments.runs.run import Run, job_of
from experiments.storage import outputs

_LARGEST_SIDE = 4096


def export_tflite(which: RunChoice, output: str | None, image_size: tuple[int, int] | None) -> None:
    """TFLite needs to know the images' size. By default it is that of the training images."""
    if not all(1 <= side <= _LARGEST_SIDE for side in image_size or ()):
        raise UserError(f"--image_size must be from 1 to {_LARGEST_SIDE} pixels a side.")
    (run,) = Run.chosen(which)
    usual = run.config.preprocessing
    shape = (*(image_size or usual.source_size or usual.size), usual.channels)
    job = job_of("export", [run], [], step=which.step, image_size=shape[:2])
    path = outputs.check_file(output or run.path("encoder.tflite"), job, [".tflite"])
    with tracing_for_tflite(), held_back_stderr():
        encoder = traced_encoder(run, shape)
        graph = encoder.serve.get_concrete_function()
        converted = tf.lite.TFLiteConverter.from_concrete_functions([graph], encoder).convert()
    with outputs.writing(path, job) as draft:
        Path(draft).write_bytes(converted)
    print(
        f"Wrote the encoder of step {run.progress.step} to {path}. "
        f"It takes float32 [N, {', '.join(map(str, shape))}] in [0, 1]."
    )
