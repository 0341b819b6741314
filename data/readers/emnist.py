"""All of EMNIST's letters.

tensorflow-datasets stops after 88,800 of the 124,800 training images and 14,800 of the 20,800 test
images. This prepares the same download without stopping, in a folder of its own.
"""

import functools
import os
from pathlib import Path
from typing import Any

_IDX_LABELS_HEADER = 8


def whole(builder: Any, folder: Path) -> tuple[Any, tuple[str, ...]]:
    """The builder to use for one of EMNIST's sets, and any note on it."""
    if builder.builder_config.name != "letters":
        return builder, ()
    ours = _whole_class()(config="letters", data_dir=str(folder))
    if ours.is_prepared() or not builder.is_prepared():
        return ours, ()
    # Runs that were trained on that copy resume only on it.
    note = (
        "This copy of emnist/letters has 103,600 of the 145,600 images. For all of them, move "
        f"{builder.data_dir} away or give another --data_dir."
    )
    return builder, (note,)


@functools.cache
def _whole_class() -> Any:
    import tensorflow_datasets as tfds

    emnist: Any = tfds.builder_cls("emnist")

    class EmnistWhole(emnist):
        """EMNIST, with as many images as its files hold."""

        url_infos = emnist.url_infos
        pkg_dir_path = emnist.pkg_dir_path

        def _generate_examples(self, num_examples: int, data_path: str, label_path: str) -> Any:
            count = os.path.getsize(label_path) - _IDX_LABELS_HEADER
            return super()._generate_examples(count, data_path, label_path)

    return EmnistWhole
