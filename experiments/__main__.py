"""`sparsecaps NAME ...`, which runs `python -m experiments.NAME ...`."""

import difflib
import importlib
import sys

from experiments.cli import interrupts, runtime

COMMANDS = (
    "inspect_data",
    "train",
    "svm_eval",
    "visualize",
    "encode",
    "explore",
    "predict",
    "export",
    "import_checkpoint",
    "reproduce",
    "study",
    "attack",
    "benchmark",
)


def main() -> None:
    interrupts.end_quietly()
    runtime.print_any_text()
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h", "help"):
        print("usage: sparsecaps COMMAND [--flag=value ...]\n")
        for name in COMMANDS:
            print(f"  {name:18} {importlib.import_module(f'experiments.{name}').COMMAND.summary}")
        print("\n`sparsecaps COMMAND --help` lists a command's flags.")
    elif name == "--version":
        runtime.print_version()
    elif name in COMMANDS:
        importlib.import_module(f"experiments.{name}").COMMAND.run(arguments)
    else:
        choices = difflib.get_close_matches(name, COMMANDS) or COMMANDS
        sys.exit(f"error: There is no command {name!r}. Try {', '.join(choices)}.")


if __name__ == "__main__":
    main()
