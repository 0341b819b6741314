"""What `inspect_data` prints."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from tabulate import tabulate

import data
from data import summary
from data.readers.survey import Damaged
from experiments.runs.choices import ImageChoice
from experiments.storage import outputs

_SHOWN_SIDE = 64
_MOST_SKIPPED = 20


@dataclasses.dataclass(frozen=True)
class Sizing:
    """The fields are flags, and arguments of `Preprocessing.for_source`."""

    image_size: tuple[int, int] | None
    keep_proportions: bool | None
    pad: int | None


def inspect(images: ImageChoice, sizing: Sizing, output: str | None) -> None:
    load = functools.partial(
        data.load, images.dataset, images.data_dir, download=images.download, unsupervised=True
    )
    advice = []
    try:
        source = load(**images.said)
    except Damaged:
        source = load(**dataclasses.replace(images, skip_damaged=True).said)
        advice.append(
            "`train` will refuse the files that cannot be read, unless given --skip_damaged."
        )
    treated = functools.partial(data.Preprocessing.for_source, source, invert=bool(images.invert))
    try:
        preprocessing = treated(**vars(sizing))
    except data.DataError as error:
        if sizing.image_size or sizing.pad:
            raise
        advice.append(f"{error} The contact sheet shows that.")
        preprocessing = treated(
            **vars(dataclasses.replace(sizing, image_size=(_SHOWN_SIDE, _SHOWN_SIDE)))
        )

    print(_plain(source.description), end="\n\n")
    facts = summary.facts(source) | {"Input": summary.treatment(source, preprocessing)}
    print("\n".join(f"{heading:10}{_plain(text)}" for heading, text in facts.items()))
    if source.class_names:
        header, *rows = ([_plain(cell) for cell in row] for row in summary.class_counts(source))
        sides = ["left", *["right"] * len(source.splits)]
        print(f"\n{tabulate(rows, header, disable_numparse=True, colalign=sides)}")
    skipped = source.survey.skipped if source.survey else {}
    for why, names in skipped.items():
        more = [f"and {len(names) - _MOST_SKIPPED:,} more"] * (len(names) > _MOST_SKIPPED)
        _section(f"Skipped, as {why}", [*names[:_MOST_SKIPPED], *more])
    _section("Identical images", summary.identical(source) or ["none"])
    notes = [text for text in source.notes if not (skipped and text.startswith("Skipped, as"))]
    _section("Notes", [*notes, *preprocessing.hints(source.train), *advice])

    from experiments.inspection.sheet import write_sheet  # Matplotlib takes as long as the rest.

    job = outputs.Job("inspect_data", choices={"dataset": (source.dataset, source.data_dir)})
    path = outputs.check_file(output or f"{source.name}-contact-sheet.png", job, [".png"])
    with outputs.writing(path, job) as draft:
        write_sheet(source, preprocessing, draft)
    print(f"\nThe contact sheet is {path}.")


def _section(heading: str, lines: Sequence[str]) -> None:
    if lines:
        print(f"\n{heading}:", *(f"  {_plain(line)}" for line in lines), sep="\n", flush=True)


def _plain(text: str) -> str:
    """A user's text, with escapes for anything that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
