"""Trains and compares short runs that differ in one setting, sparse beside dense.

  ablations  no boosting, the paper's band and grouping, masked features, one routing pass
  depth      one, two and three routed layers
  em         EM routing in place of routing by agreement
  band       8, 16 and 64 capsules, under the fixed band and under their own
The same command resumes, and skips whatever is done.
"""

from absl import flags

from experiments.cli.command import Command, Flags, chosen, chosen_seeds, filled
from experiments.research.series import SIZES, Series
from experiments.research.variants import STUDIES

COMMAND = Command("study", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_flag(flags.DEFINE_multi_string, "studies", None, "One or more, with commas. By default all.")
_flag(flags.DEFINE_enum, "preset", "tiny", SIZES, "The size of the models.")
_count("max_steps", 4000, "Steps of each run.")
_flag(flags.DEFINE_list, "seeds", "0", "One run of each variant for each of these.")
_flag(flags.DEFINE_enum, "dataset", None, ["mnist", "mnist_sample"], "By default as in train.")
_flag(flags.DEFINE_string, "data_dir", None, "Where MNIST is kept.")
_count("train_size", 10_000, "Fit each SVM on at most this many images.", least=2)
_count("test_size", 10_000, "Score at most this many images.", least=10)
_flag(flags.DEFINE_string, "output", None, "The folder for the runs. By default runs/study-PRESET.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.research.comparison import compare

    series = filled(Series, flags, seeds=chosen_seeds(flags))
    compare(series, chosen(flags, "studies", list(STUDIES)) or list(STUDIES))


if __name__ == "__main__":
    COMMAND.run()
