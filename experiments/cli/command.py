"""What every command shares: its own flags, `--help`, and errors without tracebacks.

A command's module imports nothing heavy at the top, so that `--help` answers at once.
"""

import inspect
import os
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from experiments.cli import interrupts, runtime
from experiments.cli.errors import UserError, note

Flags = flags.FlagValues

_READING_FLAGS = {
    "labels": "Where the labels are: folders, none, or the path of a table such as labels.csv.",
    "splits": "Which folders or files are splits, as in train=a,test=b; or none.",
    "label_column": "The labels' column: its heading, its number from 1, first or last.",
    "file_column": "Likewise, the column of a table of labels that names the files.",
    "unlabelled": "The labels that mean no label, as in -1,unknown. Empty, for none.",
    "pixel_range": "The stored values of black and white, as in 0,4095.",
    "axes": "A letter for each axis of an array of images, as in NHWC or HWN.",
}


def filled[T](kind: type[T], flags: Flags, only_given: bool = False, **others: Any) -> T:
    """A dataclass whose fields come from `others`, or else from the flags of their names."""
    names = [name for name in inspect.signature(kind).parameters if name in flags]
    values = {name: flags[name].value for name in names if flags[name].present or not only_given}
    return kind(**values | others)


def chosen(flags: Flags, name: str, known: Sequence[str]) -> list[str]:
    """The values of a flag that may be repeated, or list several with commas."""
    items = [item.strip() for value in flags[name].value or [] for item in value.split(",")]
    for item in items:
        if item not in known:
            raise UserError(f"There is no --{name}={item}. Choose from {', '.join(known)}.")
    return list(dict.fromkeys(items))


def chosen_seeds(flags: Flags) -> list[int]:
    if not flags.seeds or not all(seed.isdecimal() for seed in flags.seeds):
        raise UserError(f"--seeds takes whole numbers, as in 0,1; got {','.join(flags.seeds)!r}.")
    return list(dict.fromkeys(map(int, flags.seeds)))


class _SwitchOrName(flags.ArgumentParser[bool | str]):
    def parse(self, argument: str) -> bool | str:
        try:
            return flags.BooleanParser().parse(argument)
        except ValueError:
            if not argument:
                raise
            return argument


def _define_switch_or_name(name: str, text: str, flag_values: Flags) -> None:
    """A flag that is true when it stands alone, and takes a name after an equals sign."""
    flags.DEFINE(_SwitchOrName(), name, False, text, flag_values, boolean=True)


class Command:
    """A `main(flags)` function, with flags that no other command sees."""

    def __init__(self, name: str, description: str | None, has_model: bool = True) -> None:
        self.has_model = has_model
        self.name = name
        self.description = (description or name).strip()
        self.summary = self.description.splitlines()[0]
        self.flags = Flags()
        self.flags.set_gnu_getopt(True)
        self._order: list[str] = []

    def flag(self, define: Callable, name: str, *arguments: Any, **options: Any) -> None:
        """Adds a flag through one of absl's `DEFINE_` functions."""
        define(name, *arguments, flag_values=self.flags, **options)
        self._order.append(name)

    def count_flag(self, name: str, default: int | None, text: str, least: int = 1) -> None:
        self.flag(flags.DEFINE_integer, name, default, text, lower_bound=least)

    def run_flags(
        self, several: str | None = None, default: str = "the run that was trained last"
    ) -> None:
        """The flags that choose a trained model."""
        text = f"The run's folder. By default, {default}."
        if several:
            self.flag(flags.DEFINE_multi_string, "run_dir", None, f"{text} {several}")
        else:
            self.flag(flags.DEFINE_string, "run_dir", None, text)
        self.flag(
            _define_switch_or_name,
            "pretrained",
            "In place of a run, use a model of digits that comes with the package. Alone, the flag "
            "gives the one that straightens them. --pretrained=sparse follows the paper's method.",
        )
        self.count_flag("step", None, "The checkpoint to use. By default, the newest.", least=0)

    def data_flags(self, default: str) -> None:
        """The flags that choose images."""
        self.flag(
            flags.DEFINE_string,
            "dataset",
            None,
            "mnist, mnist_sample, multimnist, affine_mnist, rotated_mnist, affnist, a name in "
            "tensorflow-datasets, a folder or a .zip of images, or a .npy, .npz, .csv, IDX or "
            f"TFRecord file. By default, {default}.",
        )
        self.flag(flags.DEFINE_string, "data_dir", None, "Where named data sets are kept.")
        self.flag(flags.DEFINE_bool, "download", False, "Fetch affNIST if it is needed and absent.")
        self.flag(flags.DEFINE_bool, "invert", None, "Swap light and dark, for ink on paper.")
        for name, text in _READING_FLAGS.items():
            self.flag(flags.DEFINE_string, name, None, text)
        self.flag(flags.DEFINE_bool, "skip_damaged", None, "Go on without unreadable image files.")

    def size_flags(self) -> None:
        """The flags that decide the size of what a new model sees."""
        text = "Resize to this before padding: 32, or 32x48."
        self.flag(flags.DEFINE_string, "image_size", None, text)
        self.flag(
            flags.DEFINE_bool,
            "keep_proportions",
            None,
            "Resize without stretching, and fill up with the ground's colour. By default, if the "
            "images differ in size.",
        )
        text = "Black pixels on each side. By default 0, but for most models 6 on MNIST."
        self.count_flag("pad", None, text, least=0)

    def precision_flags(self) -> None:
        self.flag(
            flags.DEFINE_enum,
            "precision",
            "float32",
            runtime.PRECISIONS,
            "Mixed precision is meant for accelerators. It keeps the sensitive steps in float32.",
        )
        self.flag(flags.DEFINE_bool, "jit", False, "Compile the step with XLA (slow on a CPU).")

    def main(self, function: Callable[[Flags], None]) -> Callable[[Flags], None]:
        self._main = function
        return function

    def help(self) -> str:
        lines = [f"usage: sparsecaps {self.name} [--flag=value ...]", "", self.description, ""]
        for name in self._order:
            flag = self.flags[name]
            shown = (
                "" if flag.default in (None, False, "") else f" (default: {flag.default_as_str})"
            )
            lines.append(f"  --{name}")
            lines += textwrap.wrap(
                flag.help + shown, 92, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
        return "\n".join(lines)

    def parse(self, arguments: Sequence[str]) -> Flags:
        self.flags.unparse_flags()
        try:
            _, *strays = self.flags([self.name, *arguments])
        except flags.Error as error:
            raise UserError(f"{str(error).rstrip('.')} (see --help).") from error
        if strays:
            raise UserError(f"Unexpected argument {strays[0]!r}. Write flags as --name=value.")
        return self.flags

    def run(self, arguments: Sequence[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        runtime.print_any_text()
        if {"--help", "-h", "--helpshort", "--helpfull"} & set(arguments):
            print(self.help())
            return
        if "--version" in arguments:
            runtime.print_version()
            return
        try:
            with interrupts.ending_at_once():
                self.parse(arguments)
                runtime.ignore_working_folder()
                if self.has_model:
                    runtime.start_tensorflow()
                    runtime.import_libraries()
            self._run_main()
        except UserError as error:
            sys.exit(f"error: {error}")
        except BrokenPipeError:  # The reader of our output has left, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except MemoryError:
            sys.exit("error: Out of memory. Use fewer or smaller images, or a smaller model.")
        except KeyboardInterrupt:
            note("Interrupted.")
            sys.exit(130)

    def _run_main(self) -> None:
        from data.errors import DataError, reason

        try:
            with interrupts.as_keyboard_interrupt():
                self._main(self.flags)
        except DataError as error:
            raise UserError(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            place = error.filename or "A file"
            raise UserError(f"{place}: {reason(error)}. Check path and disk.") from error
