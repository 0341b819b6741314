"""`load`: from the flags that name a data set to a `Source`."""

from pathlib import Path

from data import holdout, mnist
from data.source import Request, Source


def load(
    dataset: str | None = None,
    data_dir: str | None = None,
    *,
    validate: bool = False,
    seed: int = 0,
    download: bool = False,
) -> Source:
    request = Request(Path(data_dir).resolve() if data_dir else None, download)
    name = dataset or ("mnist" if data_dir else "mnist_sample")
    contents = {"mnist": mnist.read_mnist, "mnist_sample": mnist.read_sample}[name](request)
    train, test = contents.splits["train"], contents.splits["test"]
    if validate:
        train, test = holdout.hold_out_validation(train)
    return Source(
        name,
        name,
        str(contents.data_dir) if contents.data_dir else None,
        f"{contents.title} ({len(train):,} training and {len(test):,} test digits)",
        train,
        test,
        contents.splits,
        contents.class_names,
        family=contents.family,
    )
