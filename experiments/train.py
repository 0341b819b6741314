"""Trains a model, or resumes its run.

The run folder keeps the settings, checkpoints, model.keras and TensorBoard's logs.
Ctrl-C saves, and the same command goes on from there.
"""

from typing import TYPE_CHECKING

from absl import flags

from experiments.command import Command, Flags, note
from experiments.modes import MODES, PRESETS

if TYPE_CHECKING:
    from experiments.runs import Run

COMMAND = Command("train", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag

_flag(
    flags.DEFINE_enum,
    "mode",
    "sparse",
    MODES,
    "One of the paper's four conditions, or the group equivariant or EM-routed network.",
)
_flag(
    flags.DEFINE_enum,
    "preset",
    "paper",
    PRESETS,
    "The model's size and the run's length. On two cores, paper takes most of a day, small half "
    "an hour and tiny seconds. framed adds a frame and a pose search, and takes a quarter hour.",
)
COMMAND.data_flags("all of MNIST where it can be had, and else the bundled sample")
_flag(flags.DEFINE_string, "image_size", None, "Resize to this before padding: 32, or 32x48.")
_count(
    "pad",
    None,
    "Black pixels on each side. By default 6 for MNIST unless --mode=em, else 0.",
    least=0,
)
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
_flag(flags.DEFINE_enum, "optimizer", "adam", ["adam", "sgd"], "Upstream's Adam, or plain SGD.")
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


def trained(arguments: list[str]) -> "Run":
    """The run that these flags describe, trained to its end on one device. For other commands."""
    import tensorflow as tf

    from experiments.planning import plan_run
    from experiments.runs import Run
    from experiments.trainer import train

    plan = plan_run(COMMAND.parse(arguments))
    train(plan, tf.distribute.get_strategy())
    return Run.open(plan.folder)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.planning import plan_run
    from experiments.strategies import choose_strategy
    from experiments.trainer import train

    strategy = choose_strategy(flags)
    plan = plan_run(flags)
    hints = [] if plan.config.is_framed else plan.config.preprocessing.hints(plan.source.train)
    for text in (*plan.source.notes, *hints):
        note(text)
    train(plan, strategy, flags.jit)


if __name__ == "__main__":
    COMMAND.run()
