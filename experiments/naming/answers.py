"""The class of each image, as the table that `predict` writes and the lines that it prints."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from tabulate import tabulate

LISTED = 10
NAMED_BY = "named_by"


@dataclasses.dataclass(frozen=True)
class Answers:
    """What is thought of N images.

    Attributes:
        probabilities: [N, classes]. NaN for the only image of a class.
        given: [N] indices of the labels that the classifier was fitted to, and else −1.
    """

    names: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    given: np.ndarray

    @property
    def chosen(self) -> np.ndarray:
        return np.where(self.given >= 0, self.given, self.probabilities.argmax(axis=1))

    def take(self, at: np.ndarray) -> "Answers":
        return Answers(self.names[at], self.classes, self.probabilities[at], self.given[at])

    def rows(self) -> Iterator[list[Any]]:
        yield ["file", "class", "confidence", "runner_up", "runner_up_confidence", NAMED_BY]
        for name, row, first, given in zip(
            self.names, self.probabilities, self.chosen, self.given, strict=True
        ):
            second = np.where(np.arange(len(row)) == first, -1, row).argmax()
            own, other = (round(float(row[each]), 4) for each in (first, second))
            details = ["", "", ""] if np.isnan(own) else [own, str(self.classes[second]), other]
            yield [name, str(self.classes[first]), *details, "label" if given >= 0 else "model"]

    def listing(self, indices: np.ndarray) -> str:
        """A line for each of the first few: its class and its runner-up, with their confidences."""
        _, *rows = self.take(indices[:LISTED]).rows()
        lines = [[name, f"{a} ({p:.0%})", f"or {b} ({q:.0%})"] for name, a, p, b, q, _ in rows]
        table = tabulate(lines, tablefmt="plain", disable_numparse=True).splitlines()
        more = [f"and {len(indices) - LISTED:,} more"] * (len(indices) > LISTED)
        return "\n".join(f"  {line}" for line in [*table, *more])
