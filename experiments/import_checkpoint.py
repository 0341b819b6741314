"""Turns a checkpoint of the authors' TensorFlow 1 code into a run.

Sizes come from the checkpoint's tensors. What they cannot tell (routing, leaky, the mask and
its band) takes the defaults of --mode, unless --hparams_override says otherwise.
"""

from absl import flags

from experiments.command import Command, Flags
from experiments.errors import UserError

COMMAND = Command("import_checkpoint", __doc__)
_flag = COMMAND.flag
_flag(flags.DEFINE_string, "checkpoint", None, "A prefix such as model.ckpt-30000, or its folder.")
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
    from experiments import files, runs
    from experiments.checkpoints import Checkpoints, Progress
    from experiments.locks import sole_trainer
    from experiments.overrides import parse_size
    from experiments.upstream_checkpoint import convert

    if not flags.checkpoint:
        raise UserError("Name the checkpoint with --checkpoint=PREFIX_OR_FOLDER.")
    folder = files.normalise(flags.run_dir)
    checkpoints = Checkpoints(folder)
    stored = runs.read_config(folder)
    if stored is not None and (stored.data is not None or checkpoints.exist()):
        raise UserError(f"{folder} already holds a run. Choose another --run_dir.")
    config, model = convert(
        files.normalise(flags.checkpoint),
        flags.mode if flags["mode"].present else None,
        flags.hparams_override,
        parse_size(flags.image_size),
    )
    with sole_trainer(folder):
        runs.write_config(folder, config)
        checkpoints.save(model, Progress(config.max_steps), config.intake)
    runs.remember_as_latest(folder)
    print(
        f"Imported step {config.max_steps} of a {config.mode} model for images of "
        f"{list(model.image_shape)} into {folder}.\nNext: python -m experiments.svm_eval"
    )


if __name__ == "__main__":
    COMMAND.run()
