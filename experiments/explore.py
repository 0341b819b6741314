"""Turns a set of images into one page for looking through it and labelling it.

The page has a map of the codes, each image's neighbours, near-duplicates, outliers, and what each
capsule owns. It works offline, and saves the labels.csv that `predict` takes.
Unless --run_dir holds a run, this first trains one with --mode=views, in a few minutes.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.families.registry import SETTING_FLAGS
from experiments.runs.choices import ImageChoice, RunChoice

COMMAND = Command("explore", __doc__)
COMMAND.data_flags("those of --run_dir")
COMMAND.run_flags(default="that of a views run on these images, which is trained if need be")
for _name, _help in SETTING_FLAGS.items():
    COMMAND.flag(flags.DEFINE_string, _name, None, _help)
COMMAND.count_flag("max_images", 10_000, "Of a larger set, show a random sample of so many.", 4)
COMMAND.flag(flags.DEFINE_string, "output", "page.html", "The file to write.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.exploring.exploration import explore

    hparams = {name: flags[name].value for name in SETTING_FLAGS if flags[name].present}
    which, images = filled(RunChoice, flags), filled(ImageChoice, flags)
    explore(which, images, hparams, flags.max_images, flags.output)


if __name__ == "__main__":
    COMMAND.run()
