"""Scores a run by fitting a classifier to its codes.

Protocols, as (fitted on → scored on):
  mnist   training digits → test digits
  paper   transformed test digits → further transformed test digits
  affine  transformed training digits → transformed test digits
  strict  untransformed training digits → transformed test digits
  own     the training images of any data set → its test images
  right_angles, rotated  as own, with the test images at all four right angles or at random ones
Transformed digits are the real affNIST where it is found, and else generated affine MNIST.
"""

from typing import Any

from absl import flags

from experiments.cli.command import Command, Flags, chosen, filled
from experiments.cli.errors import UserError
from experiments.cli.overrides import parse_overrides
from experiments.families.registry import FAMILIES
from experiments.runs.choices import ImageChoice, RunChoice

CONTROLS = ["pixels", "centred_pixels", "untrained"]
CONTROLS += [name for family in FAMILIES for name in family.controls]

COMMAND = Command("svm_eval", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag

COMMAND.run_flags(several="Repeat the flag to score an ensemble.")
_flag(
    flags.DEFINE_multi_string,
    "protocol",
    None,
    "One or more, with commas. By default mnist,paper for MNIST, and own for other data.",
)
_flag(
    flags.DEFINE_multi_string,
    "features",
    "latent",
    f"One or more, with commas: the codes latent and masked, or {', '.join(CONTROLS)}.",
)
_flag(
    flags.DEFINE_enum,
    "classifier",
    "svm",
    ["svm", "logistic", "clusters", "kmeans"],
    "What to fit. clusters and kmeans use the labels only to name the clusters that they find.",
)
_flag(
    flags.DEFINE_string,
    "svm_hparams_override",
    None,
    "Changes to C=100,tol=0.001 and gamma: 0.1 for the paper's codes of MNIST, and else scale.",
)
_flag(flags.DEFINE_string, "logistic_hparams_override", None, "Changes to C=100,tol=0.001.")
_count("train_size", None, "Fit on at most this many images.", least=2)
_count("test_size", None, "Score at most this many images.")
_count("labels_per_class", None, "Fit on this many images of each class.")
_flag(flags.DEFINE_bool, "all_cases", False, "Score affine and strict on 32 warps of each digit.")
COMMAND.data_flags("the run's own")
_flag(flags.DEFINE_string, "affnist_dir", None, "Where the real affNIST is. By default --data_dir.")
_flag(flags.DEFINE_string, "output", None, "Also write the rows to this JSON file.")


def _classifier_settings(flags: Flags) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in ("svm", "logistic"):
        flag = f"{name}_hparams_override"
        if flags[flag].present and name != flags.classifier:
            raise UserError(f"--{flag} needs --classifier={name}.")
        settings |= parse_overrides(flag, flags[flag].value)
    return settings


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.reporting.scores import Scoring, report_scores
    from experiments.scoring.classifiers import Classifier
    from experiments.scoring.protocols import PROTOCOLS, Sampling

    scoring = Scoring(
        protocols=chosen(flags, "protocol", PROTOCOLS),
        features=chosen(flags, "features", ["latent", "masked", *CONTROLS]),
        classifier=Classifier.checked(flags.classifier, _classifier_settings(flags)),
        sampling=filled(Sampling, flags),
        affnist_dir=flags.affnist_dir,
    )
    report_scores(filled(RunChoice, flags), filled(ImageChoice, flags), scoring, flags.output)


if __name__ == "__main__":
    COMMAND.run()
