"""Draws the paper's figures for a run, and measures its equivariance.

Reconstructions, each capsule's own drawing, ranked support, sweeps of the top capsule's atoms,
win frequencies and boosts, classes by capsule, and, for digits, accuracy by transform and
what the decoder draws from moved codes. Some families add figures and measures of their own.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.runs.choices import ImageChoice, RunChoice

COMMAND = Command("visualize", __doc__)
COMMAND.run_flags(several="Repeat the flag to compare runs, such as dense and sparse.")
COMMAND.data_flags("the run's own")
COMMAND.count_flag("examples", None, "Test images for the statistics. By default 1000.", least=10)
COMMAND.flag(
    flags.DEFINE_string, "output", None, "The folder. By default figures in the first run."
)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.reporting.gallery import visualize

    visualize(filled(RunChoice, flags), filled(ImageChoice, flags), flags.examples, flags.output)


if __name__ == "__main__":
    COMMAND.run()
