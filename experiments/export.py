"""Writes a run's encoder as a SavedModel or a TFLite file, which need none of this package.

It takes any number of float32 images [N, H, W, C] in [0, 1], as they are stored,
and brings them to the model as `encode` does:
  tf.saved_model.load(FOLDER)(images)["latent"]
  Interpreter(FILE).get_signature_runner()(images=images)["latent"]
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.cli.errors import UserError
from experiments.cli.overrides import parse_size
from experiments.runs.choices import RunChoice

COMMAND = Command("export", __doc__)
_flag = COMMAND.flag
COMMAND.run_flags()
_flag(
    flags.DEFINE_enum,
    "format",
    None,
    ["saved_model", "tflite"],
    "By default tflite for an --output that ends in .tflite, and else saved_model.",
)
_flag(flags.DEFINE_string, "output", None, "By default saved_model or encoder.tflite in the run.")
_flag(
    flags.DEFINE_string,
    "image_size",
    None,
    "For tflite: the size of your images, as 40 or 32x48. By default that of the training images.",
)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.exporting.saved_model import export_saved_model
    from experiments.exporting.tflite import export_tflite

    which, size = filled(RunChoice, flags), parse_size(flags.image_size)
    is_named_tflite = (flags.output or "").lower().endswith(".tflite")
    if flags.format == "saved_model" and is_named_tflite:
        raise UserError("A SavedModel is a folder. Use --format=tflite, or another --output.")
    if flags.format == "tflite" or is_named_tflite:
        export_tflite(which, flags.output, size)
    elif size:
        raise UserError("A SavedModel takes images of any size. Leave --image_size out.")
    else:
        export_saved_model(which, flags.output)


if __name__ == "__main__":
    COMMAND.run()
