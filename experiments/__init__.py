"""The commands. Their flags and the files they write are public; their Python is not."""

import sys

from experiments.cli import interrupts

__all__: list[str] = []

if sys.argv[:1] == ["-m"]:  # Python is on its way to one of the commands, which has imports to do.
    interrupts.end_quietly()
