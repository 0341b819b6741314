"""Writes a run's encoder as a SavedModel that needs only TensorFlow.

It takes any number of float32 images [N, H, W, C] in [0, 1], as they are stored,
and brings them to the model as `encode` does:
  tf.saved_model.load(FOLDER)(images)["latent"]
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.runs.choices import RunChoice

COMMAND = Command("export", __doc__)
COMMAND.run_flags()
COMMAND.flag(flags.DEFINE_string, "output", None, "The folder. By default saved_model in the run.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.exporting.saved_model import export_encoder

    export_encoder(filled(RunChoice, flags), flags.output)


if __name__ == "__main__":
    COMMAND.run()
