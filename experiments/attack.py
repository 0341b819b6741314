"""Measures a run's accuracy against ε under FGSM and PGD.

A supervised run is attacked through its own classifier, and any other through a linear one.
No pixel moves by more than ε, on a scale of 0 to 1. Three checks guard against masked gradients:
random noise, examples that were made against a CNN, and ε = 1, which must leave nothing right.
It also reports whether reconstruction error tells the altered images from clean ones.
"""

from absl import flags

from experiments.cli.command import Command, Flags, filled
from experiments.cli.errors import UserError
from experiments.runs.choices import ImageChoice, RunChoice

COMMAND = Command("attack", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag

COMMAND.run_flags(
    several="Repeat the flag to compare runs. Examples are transferred from the first cnn run, "
    "or else from a small CNN that is trained on the spot."
)
COMMAND.data_flags("the run's own")
_flag(flags.DEFINE_list, "epsilons", "0.02,0.05,0.1,0.2,0.3", "The sizes to try, besides 1.")
_count("pgd_steps", 20, "Steps of each PGD attack.")
_count("train_size", 10_000, "Fit the classifier on at most this many images.", least=2)
_count("test_size", 1000, "Attack at most this many images.")
_flag(flags.DEFINE_integer, "seed", 0, "Seeds the random starts and the noise.", 0, 2**32 - 1)
_flag(flags.DEFINE_string, "output", None, "The folder. By default attack in the first run.")


def _epsilons(texts: list[str]) -> list[float]:
    try:
        values = sorted(map(float, texts))
    except ValueError:
        values = []
    if not values or not all(0 <= value <= 1 for value in values):
        raise UserError(f"--epsilons takes numbers from 0 to 1; got {','.join(texts)!r}.")
    return values


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.attacks.report import Attack, attack_runs

    attack = filled(Attack, flags, epsilons=_epsilons(flags.epsilons))
    attack_runs(filled(RunChoice, flags), filled(ImageChoice, flags), attack, flags.output)


if __name__ == "__main__":
    COMMAND.run()
