"""Turns a .keras file of one of our models, or a checkpoint of the authors' code, into a run.

A .keras file knows its settings. In the authors' checkpoints, sizes come from the tensors. What
they cannot tell (routing, leaky, the mask and its band) takes the defaults of --mode, unless
--hparams_override says otherwise.
"""

from absl import flags

from experiments.cli.command import Command, Flags
from experiments.cli.errors import UserError
from experiments.cli.overrides import parse_overrides, parse_size

COMMAND = Command("import_checkpoint", __doc__)
_flag = COMMAND.flag
_flag(
    flags.DEFINE_string,
    "checkpoint",
    None,
    "A .keras file, or a prefix such as model.ckpt-30000, or its folder.",
)
_flag(flags.DEFINE_string, "run_dir", "runs/imported", "The new run's folder.")
_flag(flags.DEFINE_enum, "mode", "sparse", ["sparse", "dense", "supcaps"], "How it was trained.")
_flag(flags.DEFINE_string, "hparams_override", None, "The settings that it was trained with.")
_flag(
    flags.DEFINE_string,
    "image_size",
    None,
    "The input's size, as 40 or 32x48. Needed only without a decoder, or if it is not square.",
)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.runs.importing import import_run

    if not flags.checkpoint:
        raise UserError("Name the checkpoint with --checkpoint=FILE_PREFIX_OR_FOLDER.")
    import_run(
        flags.checkpoint,
        flags.run_dir,
        mode=flags.mode if flags["mode"].present else None,
        hparams=parse_overrides("hparams_override", flags.hparams_override),
        image_size=parse_size(flags.image_size),
    )


if __name__ == "__main__":
    COMMAND.run()
