"""Shows how a data set is read, and draws its images as a model would see them.

It lists the splits, the classes, sizes, channels and pixel range, what was skipped, and which
images are identical. `train` reads the set in the same way, given the same flags.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.cli.overrides import parse_size
from experiments.runs.choices import ImageChoice

COMMAND = Command("inspect_data", __doc__, has_model=False)
COMMAND.data_flags("all of MNIST where it can be had, and else the bundled sample")
COMMAND.size_flags()
COMMAND.flag(
    flags.DEFINE_string, "output", None, "The contact sheet. By default NAME-contact-sheet.png."
)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.inspection.report import Sizing, inspect

    sizing = filled(Sizing, flags, image_size=parse_size(flags.image_size))
    inspect(filled(ImageChoice, flags), sizing, flags.output)


if __name__ == "__main__":
    COMMAND.run()
