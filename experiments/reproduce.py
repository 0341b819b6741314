"""Trains the paper's four conditions, and writes its table, its figures and a report.

Each is scored under all four protocols, beside three controls. The same command resumes,
and skips whatever is done.
"""

from absl import flags

from experiments.cli.command import Command, Flags, chosen, chosen_seeds, filled
from experiments.research.series import CONDITIONS, SIZES, Series

COMMAND = Command("reproduce", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_flag(
    flags.DEFINE_enum,
    "preset",
    "small",
    [*SIZES, "long"],
    "The size of the models and of their runs. Only sparse and dense have long.",
)
_flag(flags.DEFINE_list, "seeds", "0", "One run of each condition for each of these.")
_flag(flags.DEFINE_multi_string, "modes", None, f"By default {','.join(CONDITIONS)}.")
_flag(flags.DEFINE_enum, "dataset", None, ["mnist", "mnist_sample"], "By default as in train.")
_flag(flags.DEFINE_string, "data_dir", None, "Where MNIST and, if you have it, affNIST are kept.")
_flag(flags.DEFINE_bool, "download", False, "Fetch the real affNIST.")
_count("max_steps", None, "Steps of each run. By default the preset's.")
_count("train_size", None, "Fit each classifier on at most this many images.", least=2)
_count("test_size", None, "Score at most this many images.", least=10)
_flag(flags.DEFINE_string, "output", None, "The report's folder. By default runs/report-PRESET.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.research.reproduction import reproduce

    series = filled(Series, flags, seeds=chosen_seeds(flags))
    reproduce(series, series.conditions(chosen(flags, "modes", CONDITIONS)), flags.download)


if __name__ == "__main__":
    COMMAND.run()
