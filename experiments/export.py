"""Writes a run's encoder as a SavedModel that needs only TensorFlow.

It takes any number of float32 images in [0, 1], at the model's input size:
  tf.saved_model.load(FOLDER)(images)["latent"]
"""

from absl import flags

from experiments.command import Command, Flags

COMMAND = Command("export", __doc__)
COMMAND.run_flags()
COMMAND.flag(flags.DEFINE_string, "output", None, "The folder. By default saved_model in the run.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments import files
    from experiments.runs import Run
    from experiments.saved_model import export_encoder

    (run,) = Run.from_flags(flags)
    folder = files.normalise(flags.output or run.path("saved_model"))
    export_encoder(run, folder)
    height, width, channels = run.model.image_shape
    inverted = ", with light and dark swapped" if run.config.preprocessing.invert else ""
    print(
        f"Wrote the encoder of step {run.progress.step} to {folder}. "
        f"It takes float32 [N, {height}, {width}, {channels}] in [0, 1]{inverted}."
    )


if __name__ == "__main__":
    COMMAND.run()
