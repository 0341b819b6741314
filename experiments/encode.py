"""Writes a run's codes for every image of a data set, in order, to an .npz or .csv file.

It holds latent [N, L, D] and split; mask and support [N, L] and pose where the model has them;
labels (indices into class_names) and filenames where the data has them; and coupling [N, I, L]
on request. A .csv or .tsv file has the same numbers, with a row for each image.
"""

from absl import flags

from experiments.command import Command, Flags
from experiments.errors import UserError

COMMAND = Command("encode", __doc__)
COMMAND.run_flags()
COMMAND.data_flags("the run's own")
COMMAND.flag(flags.DEFINE_string, "split", None, "train, test or val. By default, every image.")
COMMAND.flag(flags.DEFINE_bool, "couplings", False, "Also write the couplings, which are large.")
COMMAND.flag(flags.DEFINE_string, "output", "codes.npz", "The file to write.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments import outputs
    from experiments.code_files import FORMATS, write_codes
    from experiments.runs import Run, job_of

    (run,) = Run.from_flags(flags)
    source, preprocessing = run.load_data(flags, scoring=False)
    splits = source.splits
    if flags.split not in (None, "all"):
        if flags.split not in splits:
            cure = "Leave it out." if "all" in splits else f"Choose {' or '.join(splits)}."
            raise UserError(f"{source.name} has no --split={flags.split}. {cure}")
        splits = {flags.split: splits[flags.split]}
    if flags.couplings and "coupling" not in run.model.activation_names:
        raise UserError(f"--mode={run.config.mode} has no couplings. Leave --couplings out.")
    job = job_of("encode", [run], [source], flags, "step", "split", "couplings")
    output = outputs.check_file(flags.output, job, FORMATS)

    splits = {name: preprocessing.apply(split) for name, split in splits.items()}
    shape = write_codes(output, job, run, splits, source.class_names, flags.couplings)
    print(
        f"Wrote codes {list(shape)} for {source.name} to {output}, from step {run.progress.step}."
    )


if __name__ == "__main__":
    COMMAND.run()
