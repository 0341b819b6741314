"""Names every image of a data set, from labels for a few of them.

It fits a classifier to the run's codes, saves it in the run, and writes a table of file, class,
confidence and runner-up. Labels come from --labels, a CSV of file,class, or from class folders.
None are needed by a run that has such a classifier, by a supervised run, or by a bare
--pretrained, which reads photographs of handwritten digits.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.runs.choices import ImageChoice, RunChoice

COMMAND = Command("predict", __doc__)
_flag = COMMAND.flag
COMMAND.run_flags()
COMMAND.data_flags("the run's own")
_flag(flags.DEFINE_string, "split", None, "Write only this split. Any fit takes all the labels.")
_flag(flags.DEFINE_string, "classifier", None, "A saved classifier. By default, the run's last.")
_flag(flags.DEFINE_string, "output", "predictions.csv", "The file to write.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.naming.prediction import predict

    which, images = filled(RunChoice, flags), filled(ImageChoice, flags)
    predict(which, images, flags.split, flags.classifier, flags.output)


if __name__ == "__main__":
    COMMAND.run()
