"""What the name of a column, an array or a file says about whether it holds labels."""

import re

from data.roles import words

IMAGE_WORDS = frozenset({"images", "image", "imgs", "img", "x", "data", "pixels", "pictures"})
LABEL_WORDS = frozenset({"labels", "label", "lbls", "lbl", "y", "targets", "target", "classes"})

_CLASS_LIKE = re.compile(
    "label|lbl|class|klass|target|categor|species|breed|type|kind|tag|diagnos|digit|letter"
    "|annotat|truth|^y$"
)
_NO_CLASSES = re.compile(
    r"id|index|unnamed.*|.*(width|height|size|bytes|date|time|url|licen[cs]e|notes?|comments?"
    r"|remarks?|caption|description|confidence|score|author|format|hash|md5|fold|split|camera"
    r"|mimetype|filetype|partition)"
)


def sounds_like_classes(name: str) -> bool:
    return any(map(_CLASS_LIKE.search, words(name)))


def is_never_classes(name: str) -> bool:
    return _NO_CLASSES.fullmatch("".join(words(name))) is not None


def are_twins(images: str, labels: str) -> bool:
    """Whether they differ only as x_train and y_train do, or cells and cells_labels."""
    both = words(images), words(labels)
    rests = [[word for word in each if word not in IMAGE_WORDS | LABEL_WORDS] for each in both]
    is_labels = [not LABEL_WORDS.isdisjoint(each) for each in both]
    is_short_form = images[:1] + labels[:1] in ("xy", "XY", "Xy") and images[1:] == labels[1:]
    return is_short_form or (is_labels == [False, True] and rests[0] == rests[1])
