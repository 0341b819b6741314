"""Trains and scores runs that differ in a setting, and writes one table and a plot.

  --vary=mask_gamma=3,6,12 --seeds=0,1,2
Any model setting may vary, and so may mode, preset, batch_size, max_steps, pad, shift,
image_size, invert, keep_proportions, optimizer, precision and features.

Without --vary it runs the built-in studies, sparse beside dense:
  ablations  no boosting, the paper's band and grouping, masked features, one routing pass
  depth      one, two and three routed layers
  em         EM routing in place of routing by agreement
  band       8, 16 and 64 capsules, under the fixed band and under their own
The same command resumes, and skips whatever is done.
"""

from absl import flags

from experiments.cli.command import Command, Flags, chosen, chosen_seeds, filled
from experiments.cli.errors import UserError
from experiments.cli.overrides import parse_overrides
from experiments.families.registry import MODES, PRESETS, default_preset
from experiments.runs.choices import ImageChoice
from experiments.training.request import Request

_BUILT_IN_STEPS = 4000
_FIXED_FLAGS = ("mode", "batch_size", "image_size", "keep_proportions", "pad", "shift", "invert")

COMMAND = Command("study", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_flag(
    flags.DEFINE_multi_string,
    "vary",
    None,
    "A setting and its values. With several, every combination is run",
)
_flag(flags.DEFINE_multi_string, "studies", None, "Built-in ones, with commas. By default all.")
_flag(flags.DEFINE_list, "seeds", "0", "One run of each variant for each of these.")
_flag(flags.DEFINE_enum, "preset", None, PRESETS, "By default tiny, where the mode has it.")
_count("max_steps", None, "Steps of each run. By default the preset's, and 4000 without --vary.")
_flag(flags.DEFINE_enum, "mode", None, MODES, "With --vary: what to train. By default sparse.")
_flag(flags.DEFINE_string, "hparams_override", None, "With --vary: settings that all runs have.")
_count("batch_size", None, "With --vary: as in train.")
_count("shift", None, "With --vary: as in train.", least=0)
COMMAND.data_flags("as in train. They need labels")
COMMAND.size_flags()
_flag(
    flags.DEFINE_bool,
    "validate",
    None,
    "Score held-out training images, and not the test images. By default with --vary, which is "
    "tuning; --novalidate turns it off.",
)
_flag(
    flags.DEFINE_multi_string,
    "protocol",
    None,
    "Those of svm_eval, with commas. By default mnist,affine for MNIST, and own for other data.",
)
_count("train_size", 10_000, "Fit each SVM on at most this many images.", least=2)
_count("test_size", 10_000, "Score at most this many images.", least=10)
_flag(
    flags.DEFINE_string,
    "output",
    None,
    "The folder for the runs and results. By default runs/study-PRESET, with -SETTING for --vary.",
)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.research.comparison import Comparison
    from experiments.research.studies import STUDIES, sweep
    from experiments.runs.folders import RUNS_ROOT
    from experiments.scoring.protocols import PROTOCOLS, Sampling
    from experiments.storage import files, outputs

    given = {name: flags[name].value for name in _FIXED_FLAGS if flags[name].present}
    fixed = parse_overrides("hparams_override", flags.hparams_override) | given
    validate = bool(flags.vary) if flags.validate is None else flags.validate
    preset = flags.preset or default_preset(flags.mode or "sparse", "tiny")
    choices = {"preset": preset, "dataset": flags.dataset, "validate": validate}
    choices |= filled(ImageChoice, flags).treatment
    name, max_steps = f"study-{preset}", flags.max_steps
    if flags.vary:
        if flags.studies:
            raise UserError("--vary makes a study of your own. Leave out --studies.")
        studies = [sweep(flags.vary, fixed)]
        for both in (key for key in ("preset", "max_steps") if key in studies[0].axes):
            if flags[both].present:
                raise UserError(f"{both} is both varied and given one value. Keep only its --vary.")
        name += f"-{studies[0].name}"
        choices |= {key: flags[key].value for key in (*_FIXED_FLAGS, "hparams_override")}
    else:
        if fixed:
            raise UserError(f"The built-in studies fix {next(iter(fixed))}. Use it with --vary.")
        studies = [STUDIES[key] for key in chosen(flags, "studies", list(STUDIES)) or STUDIES]
        max_steps = max_steps or _BUILT_IN_STEPS
    decided = {"preset": preset, "max_steps": max_steps, "validate": validate or None}
    Comparison(
        base=filled(Request, flags, only_given=True, **decided),
        seeds=chosen_seeds(flags),
        sampling=filled(Sampling, flags),
        folder=files.normalise(flags.output or files.join(RUNS_ROOT, name)),
        job=outputs.Job("study", choices=choices),
        protocols=chosen(flags, "protocol", PROTOCOLS),
    ).carry_out(studies)


if __name__ == "__main__":
    COMMAND.run()
