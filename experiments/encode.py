"""Writes a run's codes for every image of a data set, in order, to an .npz or .csv file.

It holds latent [N, L, D] and split; mask and support [N, L], pose and capsules where the model has
them; labels (indices into class_names) and filenames where the data has them; and coupling
[N, I, L] on request. A .csv or .tsv file has the same numbers, with a row for each image.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.runs.choices import ImageChoice, RunChoice

COMMAND = Command("encode", __doc__)
COMMAND.run_flags()
COMMAND.data_flags("the run's own")
COMMAND.flag(flags.DEFINE_string, "split", None, "One split, such as test. By default, all.")
COMMAND.flag(flags.DEFINE_bool, "couplings", False, "Also write the couplings, which are large.")
COMMAND.flag(flags.DEFINE_string, "output", "codes.npz", "The file to write.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.exporting.code_file import encode_images

    which, images = filled(RunChoice, flags), filled(ImageChoice, flags)
    encode_images(which, images, flags.split, flags.couplings, flags.output)


if __name__ == "__main__":
    COMMAND.run()
