"""From labels as users write them to class indices, decided for all the splits together."""

import collections
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from data import roles
from data.errors import DataError, some
from data.reading import Reading
from data.source import Request
from data.split import NO_LABEL

# The label of each image in a split, with "" for none. None if the split has no labels at all.
Texts = Sequence[str] | None

_INTEGER = re.compile(r"0|-?[1-9]\d*")
_WITH_POINT = re.compile(r"-?\d+(\.\d+(e[+-]\d+)?|,00?)", re.IGNORECASE)
_GAPS = {"na", "n/a", "nan", "null", "none", "?", "-", "–", "<na>", "unknown"}
# So many test labels of 0, and no other, are more likely stand-ins than chance.
_FEWEST_STAND_INS = 5


class Classes(NamedTuple):
    indices: dict[str, np.ndarray | None]  # For each split, [N] with NO_LABEL for none.
    names: tuple[str, ...] | None
    unlabelled: list[str] | None  # As in `Reading`.
    notes: tuple[str, ...]


def spelled(value: object) -> str:
    """A label's text. macOS stores accents apart from their letters, and other systems do not."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


def unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def loosely(text: str) -> str:
    """What is left of a label without its case and its type: Red_Oak is red oak, and 03 is 3.0."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if re.fullmatch(r"[+-]?\d{1,15}(\.0*)?", text):
        return str(int(float(text)))
    text = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", text)
    return {"false": "0", "true": "1"}.get(text, text)


def in_column(cells: Iterable[str]) -> list[str]:
    """The labels of a table's column. Where a program wrote 3 as 3.0 or ３, it is 3 again."""
    cells = list(cells)
    names = {cell: spelled(unescaped(cell)) for cell in set(cells)}
    numbers = {
        cell: float(name.replace(",", "."))
        for cell, name in names.items()
        if _WITH_POINT.fullmatch(name) or (name.isdecimal() and not name.isascii())
    }
    others = (name for cell, name in names.items() if cell not in numbers)
    if all(number.is_integer() for number in numbers.values()) and all(map(_is_plain, others)):
        names |= {cell: str(int(number)) for cell, number in numbers.items()}
    return [names[cell] for cell in cells]


def in_array(labels: np.ndarray, count: int, where: str) -> list[str]:
    """The labels of `count` images, from numbers, text or one-hot rows."""
    if labels.dtype.kind not in "biufSU":
        raise DataError(f"{where} holds {labels.dtype} labels. Save whole numbers or text.")
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.ravel()
    cure = "Give one label for each image, or --labels=none."
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise DataError(f"{where} has shape {labels.shape}, but there are {count:,} images. {cure}")
    if labels.ndim == 2:
        if not is_one_hot(labels):
            raise DataError(f"{where} has shape {labels.shape} but is not one-hot. {cure}")
        labels = np.where(labels.any(axis=1), labels.argmax(axis=1), np.nan)
    values, positions = np.unique(labels, return_inverse=True)
    names = list(map(spelled, values.tolist()))
    if labels.dtype.kind == "f":
        if odd := [each for each in values.tolist() if not (math.isnan(each) or each.is_integer())]:
            raise DataError(
                f"{where} holds {odd[0]:g}, which is not a class. Save whole numbers or text, "
                "or give --labels=none."
            )
        names = ["" if math.isnan(value) else str(int(value)) for value in values.tolist()]
    return [names[position] for position in positions.tolist()]


def is_one_hot(rows: np.ndarray) -> bool:
    """A row of zeros is an image with no label."""
    is_binary = rows.dtype.kind in "biuf" and np.isin(rows, (0, 1)).all()
    return bool(is_binary and (rows.sum(axis=1) <= 1).all())


def number_classes(texts: Mapping[str, Texts], request: Request, where: object) -> Classes:
    """Finds the images that have no label, matches the splits' spellings, and numbers them."""
    found = {role: set(part or ()) - {""} for role, part in texts.items()}
    if "unlabelled" in found:
        found["unlabelled"] = set()
    found, unlabelled, notes = _without_stand_ins(found, texts, request, where)

    known = dict.fromkeys(request.like.classes)
    spellings: dict[str, dict[str, str]] = {}
    for role in sorted(found, key=lambda role: role != "train"):
        spellings[role] = _matched(found[role], known, where)
        known |= dict.fromkeys(spellings[role].values())
    present = {role: set(each.values()) for role, each in spellings.items()}
    names = _ordered(set().union(*present.values()), request.like.classes)
    notes += _remarks(present, spellings, where)

    index = {name: position for position, name in enumerate(names)}
    indices: dict[str, np.ndarray | None] = {}
    for role, part in texts.items():
        own = {text: index[name] for text, name in spellings[role].items()}
        indices[role] = np.array([own.get(text, NO_LABEL) for text in part or ()]) if own else None
    return Classes(indices, names or None, unlabelled, notes)


def _is_plain(text: str) -> bool:
    return not text or text.casefold() in _GAPS or _INTEGER.fullmatch(text) is not None


def _without_stand_ins(
    found: dict[str, set[str]], texts: Mapping[str, Texts], request: Request, where: object
) -> tuple[dict[str, set[str]], list[str] | None, tuple[str, ...]]:
    """Drops the labels that only say that there is none."""
    said, like = request.said.unlabelled, request.like
    everything = set().union(*found.values())
    wishes = like.unlabelled if said is None else said
    stand_ins = {name for name in everything if name in (wishes or ())}
    stand_ins |= {
        name
        for wish in set(wishes or ()) - everything
        for name in everything
        if loosely(name) == loosely(wish)
    }
    withheld = {role for role in found if role in (wishes or ()) and role not in everything}
    if said and not (stand_ins or withheld):
        raise DataError(
            f"{where} has no label {some(said)} for --unlabelled. "
            f"It has {some(sorted(everything))}."
        )
    notes = []
    # What was said of a run's own set is all there is to say. Another may have its own stand-ins.
    if said is None and not (wishes is not None and like.place == str(where)):
        withheld = {role for role in withheld if len(found[role]) == 1}
        withheld |= {
            r for r in found.keys() - withheld if _is_withheld(r, found, texts[r], like, where)
        }
        rest = set().union(*(names for role, names in found.items() if role not in withheld))
        stand_ins |= _stand_ins(rest - stand_ins, like.classes, where)
        if doubtful := sorted(name for name in rest - stand_ins if name.casefold() in _GAPS):
            notes.append(f"{some(doubtful)} is read as a class. If it is none, give --unlabelled.")
    notes += [
        f"The labels of the {role} split ({some(sorted(found[role]))}) count as none."
        for role in sorted(withheld)
        if found[role]
    ]
    if stand_ins:
        notes.append(f"The label {some(sorted(stand_ins))} counts as none (see --unlabelled).")
    kept = {role: set() if role in withheld else names - stand_ins for role, names in found.items()}
    return kept, wishes, tuple(notes)


def _is_withheld(
    role: str, found: dict[str, set[str]], texts: Texts, like: Reading, where: object
) -> bool:
    """Whether one value, which is no class, fills a split's labels: −1, or test/unknown."""
    trained = set(map(loosely, found.get("train", ())))
    if role == "train" or not trained or len(found[role]) != 1:
        return False
    (only,) = map(loosely, found[role])
    is_settled = like.is_format_1 or like.unlabelled == []
    if {only} == {"0"} < trained and len(texts or ()) >= _FEWEST_STAND_INS and not is_settled:
        raise DataError(
            f"Every {role} label of {where} is 0, which may be a class or a stand-in for labels "
            f"that were withheld. Give --unlabelled={role} to ignore them, or --unlabelled= to "
            "keep them."
        )
    return only not in trained and found[role].isdisjoint(like.classes)


def _stand_ins(names: set[str], run_classes: Collection[str], where: object) -> set[str]:
    found = {name for name in names if roles.means_unlabelled(name) or name == "#N/A"}
    if len(found) == 1 and len(names) == 2 and not run_classes and "#N/A" not in found:
        raise DataError(
            f"{where} has only the labels {' and '.join(sorted(names))}, which may be two classes. "
            "Give --unlabelled= if they are, or else --labels=none."
        )
    numbers = {int(name) for name in names if _INTEGER.fullmatch(name)}
    if all(map(_is_plain, names - found)) and (numbers or len(names) == 1):
        found |= {name for name in names if name.casefold() in _GAPS - {"unknown", "none"}}
        if len(numbers) > 2 and sorted(numbers)[1] >= 0 and re.fullmatch("-9+", str(min(numbers))):
            found.add(str(min(numbers)))
    # −1 is scikit-learn's mark for no label, and also one of two or three signed classes.
    if "-1" in names and "-1" not in run_classes and min(numbers) == -1:
        if numbers == {-1, 0, 1} and not run_classes:
            raise DataError(
                f"The label -1 of {where} may be a class, or may mark images that have no label. "
                "Give --unlabelled=-1 for the mark, or --unlabelled= for the class."
            )
        if numbers != {-1, 1} or run_classes:
            found.add("-1")
    return found - set(run_classes)


def _matched(names: set[str], known: Collection[str], where: object) -> dict[str, str]:
    """The class of each of one split's labels: a known one, if only case or type differs."""
    alike = collections.defaultdict(list)
    for name in known:
        alike[loosely(name)].append(name)
    own = collections.Counter(map(loosely, names))
    matched = {}
    for name in names:
        others = [] if name in known else alike[loosely(name)]
        if len(others) > 1:
            raise DataError(
                f"The label {name} of {where} could be the class {' or '.join(others)}. "
                "Spell it as one of them, or give --labels=none."
            )
        # A split that has both a and A tells them apart itself.
        matched[name] = others[0] if others and own[loosely(name)] == 1 else name
    return matched


def _ordered(names: set[str], run_classes: Sequence[str]) -> tuple[str, ...]:
    """A run's classes and then any others, with numbers by value so that 10 follows 9."""

    def key(name: str) -> tuple[float, str]:
        return (int(name) if name.removeprefix("-").isdecimal() else math.inf, name)

    first = () if names.isdisjoint(run_classes) else run_classes
    return (*first, *sorted(names - set(first), key=key))


def _remarks(
    present: dict[str, set[str]], spellings: dict[str, dict[str, str]], where: object
) -> tuple[str, ...]:
    notes = []
    changed = {pair for each in spellings.values() for pair in each.items() if pair[0] != pair[1]}
    if changed:
        notes.append(f"Matched labels: {some([f'{a} is {b}' for a, b in sorted(changed)])}.")
    names = sorted(set().union(*present.values()))
    tally = collections.Counter(map(loosely, names))
    if twins := sorted((name for name in names if tally[loosely(name)] > 1), key=loosely):
        notes.append(f"These are different classes, as they are spelled: {some(twins)}.")
    train, test = present.get("train"), present.get("test")
    if train and test and (unseen := sorted(test - train)):
        are_numbers = {
            all(_INTEGER.fullmatch(loosely(name)) for name in part) for part in (train, test)
        }
        if len(are_numbers) > 1 and train.isdisjoint(test):
            raise DataError(
                f"{where} has the training labels {some(sorted(train))} and the test labels "
                f"{some(unseen)}. Spell both in one way, or give --unlabelled=test."
            )
        notes.append(f"Some test labels are no training class: {some(unseen)}.")
    return tuple(notes)
