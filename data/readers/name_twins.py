"""Pairs the name of some images with the name of their labels."""

import re

IMAGE_WORDS = frozenset({"images", "image", "imgs", "img", "x", "data", "pixels", "pictures"})
LABEL_WORDS = frozenset({"labels", "label", "lbls", "lbl", "y", "targets", "target", "classes"})


def words_of(name: str) -> list[str]:
    """20x20 is one word, so that its x is not taken for the images."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(
        r"(train|test|val(?:id)?)(?![a-z]{2})|(?<![a-z])([xy])(?=train|test|val)",
        r" \g<0> ",
        spaced,
    )
    return re.findall(r"\d+(?:x\d+)*|[^\W\d_]+", spaced)


def are_twins(images: str, labels: str) -> bool:
    """Whether they differ only as x_train and y_train do, or cells and cells_labels."""
    ours, theirs = words_of(images), words_of(labels)
    rests = (
        [word for word in each if word not in IMAGE_WORDS | LABEL_WORDS] for each in (ours, theirs)
    )
    is_labels = [not LABEL_WORDS.isdisjoint(each) for each in (ours, theirs)]
    return is_labels == [False, True] and next(rests) == next(rests)
