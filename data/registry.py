"""The data sets that we know by name. A new one is one entry here."""

import dataclasses
from collections.abc import Callable

from data.named import affnist, mnist
from data.named.affine import affine_digits
from data.named.multimnist import OverlaidDigits
from data.named.rotated import rotated_digits
from data.source import Contents, Family, Request
from data.split import Split

NamedReader = Callable[[Request], Contents]


def _generated(name: str, title: str, generate: Callable[..., Split]) -> dict[str, NamedReader]:
    """Entries for a set that `generate(digits, seed=…)` makes from MNIST, and from the sample."""

    def derive(digits: Split, role: str) -> Split:
        # Fixed seeds, so that all runs are scored on the same images.
        return generate(digits, seed=int(role == "test"))

    def reader(read_digits: NamedReader) -> NamedReader:
        def read(request: Request) -> Contents:
            digits = read_digits(request)
            return dataclasses.replace(
                digits,
                title=title if digits.title == "MNIST" else f"{title}, from {digits.title}",
                unit="images",
                family=Family.DIGITS,
                derive=derive,
            )

        return read

    return {name: reader(mnist.read_mnist), f"{name}_sample": reader(mnist.read_sample)}


NAMED: dict[str, NamedReader] = {
    "mnist": mnist.read_mnist,
    "mnist_sample": mnist.read_sample,
    "affnist": affnist.read_affnist,
    **_generated("affine_mnist", "generated affine MNIST", affine_digits),
    **_generated("multimnist", "MultiMNIST", OverlaidDigits),
    **_generated("rotated_mnist", "generated rotated MNIST", rotated_digits),
}
