"""Trains a model, or resumes its run.

The run folder keeps the settings, checkpoints, model.keras and TensorBoard's logs.
Ctrl-C saves, and the same command goes on from there.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.cli.errors import UserError
from experiments.cli.overrides import parse_overrides, parse_size
from experiments.families.registry import FAMILIES, MODES, PRESETS, SETTING_FLAGS
from experiments.training.request import DEFAULTS, OPTIMIZERS, Devices, Request

_FAMILIES = "".join(
    f"\n  --mode={'|'.join(family.modes)} --preset={'|'.join(family.presets)}"
    f"\n      {family.summary}"
    for family in FAMILIES
)

COMMAND = Command("train", f"{__doc__}\nThe models:{_FAMILIES}")
_flag, _count = COMMAND.flag, COMMAND.count_flag

_flag(flags.DEFINE_enum, "mode", DEFAULTS["mode"], MODES, "What to train.")
_flag(
    flags.DEFINE_enum,
    "preset",
    None,
    PRESETS,
    "The model's size and the run's length; by default the mode's first. On two cores, paper "
    "takes most of a day, long (for sparse and dense) a few hours, small under two hours and "
    "tiny about a minute.",
)
for _name, _help in SETTING_FLAGS.items():
    _flag(flags.DEFINE_string, _name, None, _help)
COMMAND.data_flags("all of MNIST where it can be had, and else the bundled sample")
COMMAND.size_flags()
_count(
    "shift",
    None,
    "The largest random shift. By default 6 for MNIST (at most --pad + 2), else 0.",
    least=0,
)
_flag(
    flags.DEFINE_bool,
    "validate",
    False,
    "Hold out the last 10,000 training digits (a sixth of other data), and score on those.",
)
_flag(flags.DEFINE_string, "run_dir", None, "By default runs/MODE-PRESET-DATASET-seedSEED.")
_flag(flags.DEFINE_alias, "summary_dir", "run_dir")
_count("max_steps", None, "The step to stop at. By default the preset's.")
_count("batch_size", None, "Images in a step, over all the replicas. By default the preset's.")
_count("save_step", None, "Steps between checkpoints. By default the preset's.")
_count("keep_every", None, "Keep a checkpoint every so many steps, besides the last 3.", least=0)
_flag(flags.DEFINE_integer, "seed", 0, "Seeds weights and batches.", 0, 2**32 - 1)
_flag(
    flags.DEFINE_string,
    "hparams_override",
    None,
    "Model settings under upstream's names, as in routing=2,leaky=true,decoder_units=[256,512].",
)
_flag(
    flags.DEFINE_enum,
    "optimizer",
    None,
    OPTIMIZERS,
    "By default the preset's, usually Adam. sgd has upstream's schedule, and rmsprop momentum.",
)
COMMAND.precision_flags()
_flag(
    flags.DEFINE_enum,
    "strategy",
    "auto",
    ["auto", "mirrored", "multi_worker", "tpu"],
    "How to spread the batch. auto goes by --tpu, TF_CONFIG and the number of GPUs.",
)
_flag(flags.DEFINE_string, "tpu", None, "The TPU's name, or local on a TPU VM.")
_count("num_gpus", None, "How many GPUs to use. By default all.", least=0)
_count("cpu_devices", 1, "Split the CPU into this many replicas, to try distribution out.")


def request_of(flags: Flags) -> Request:
    hparams = parse_overrides("hparams_override", flags.hparams_override)
    for name in SETTING_FLAGS:
        if (value := flags[name].value) is not None and hparams.setdefault(name, value) != value:
            raise UserError(f"--{name} and --hparams_override disagree. Give only one.")
    size = parse_size(flags.image_size)
    return filled(Request, flags, only_given=True, hparams=hparams, image_size=size)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.training.trainer import train

    train(request_of(flags), filled(Devices, flags))


if __name__ == "__main__":
    COMMAND.run()
