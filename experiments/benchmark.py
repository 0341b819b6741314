"""Measures the speed and the memory of the tuned code beside the plain form.

Run it on an idle machine. Times are medians after warm-up. At the paper's size the plain
form needs about 7 GB, and scikit-learn's SVC ten minutes or more.
"""

from absl import flags

from experiments.cli.command import Command, Flags, chosen, filled
from experiments.families.registry import FAMILIES
from experiments.research.series import SIZES
from experiments.runs.choices import RunChoice

PARTS = {
    "step": "training and encoding, plain and tuned",
    "backends": "a step of fit under TensorFlow, JAX and PyTorch, where they are installed",
    "run": "memory and overheads of real training",
    "scaling": "cost by size",
    "families": "the step and the weights of every mode",
    "svm": "on the codes of a run",
    "classes": "svm_eval on many classes of 10 images",
    "loading": "image files and CSV rows, and ten times as many",
    "page": "the size of explore's page, and the time that Chromium takes to open it",
} | dict(family.benchmark_part for family in FAMILIES if family.benchmark_part)

COMMAND = Command("benchmark", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag
_PARTS = " ".join(f"{name}: {meaning}." for name, meaning in PARTS.items())
_flag(
    flags.DEFINE_multi_string, "parts", None, f"One or more, with commas. {_PARTS} By default all."
)
_flag(flags.DEFINE_enum, "preset", "paper", SIZES, "The size of the model.")
COMMAND.precision_flags()
_count("repeats", 7, "Timed turns after the warm-up.")
_count("run_steps", 50, "The length of the real run.")
COMMAND.run_flags()
_count("train_size", 60_000, "Codes to fit the SVM on.", least=2)
_count("test_size", 10_000, "Codes to predict.")
_count("classes", 1000, "How many the part of that name scores.", least=2)
_count("files", 10_000, "The smaller folder that is loaded, and the images on the page.")
_count("rows", 42_000, "The smaller CSV file that is loaded.")
_count("photos", 2400, "The smaller folder that is turned into codes.", least=20)
_flag(flags.DEFINE_string, "output", None, "Also write the figures to this JSON file.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments.speed.parts import Benchmark, measure

    parts = chosen(flags, "parts", list(PARTS))
    measure(filled(Benchmark, flags, parts=parts, which=filled(RunChoice, flags)), flags.output)


if __name__ == "__main__":
    COMMAND.run()
