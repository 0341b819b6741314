"""The packaged model's record of its run, and the script that makes both from a run.

Usage: python -m experiments.pretrained --run_dir=RUN
"""

import dataclasses
from pathlib import Path

from absl import flags

from experiments.command import Command, Flags
from experiments.errors import UserError

COMMAND = Command("pretrained", "Packs a framed run as the model of capsules.load_pretrained().")
COMMAND.flag(flags.DEFINE_string, "run_dir", None, "By default, the run that was trained last.")
COMMAND.flag(flags.DEFINE_string, "output", None, "The .keras file. By default the package's own.")


@COMMAND.main
def main(flags: Flags) -> None:
    from capsules.pretrained import MODEL_FILE
    from experiments import files
    from experiments.runs import Run

    run = Run.open(flags.run_dir)
    if not run.config.is_framed or run.config.data is None:
        raise UserError(f"{run.folder} was not trained with --preset=framed.")
    path = Path(flags.output or MODEL_FILE)
    if path.suffix != ".keras":
        raise UserError(f"--output must end in .keras; got {path}.")
    record_path = files.check_output(str(path.with_suffix(".json")), files.mentions("config"))
    files.check_output(str(path), lambda _: files.gfile.exists(record_path))
    config = dataclasses.replace(
        run.config, data=dataclasses.replace(run.config.data, data_dir=None)
    )
    with files.writing(str(path)) as draft:
        run.model.save(draft)  # Without its optimizer, which would triple the size.
    record = {"config": config.to_json(), "progress": dataclasses.asdict(run.progress)}
    files.write_json(record_path, record)
    print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB, and its record.")


if __name__ == "__main__":
    COMMAND.run()
