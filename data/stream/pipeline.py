"""The training stream. Each batch is a pure function of the seed and the step."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from data import limits
from data.errors import DataError, check_seed
from data.split import DRAW_NOISE, Examples, Split
from data.stream import shutdown
from data.stream.preprocessing import AUGMENT_NOISE, Preprocessing

if TYPE_CHECKING:
    import tensorflow as tf

# Keep the two uses of the seed apart.
_ORDER_STREAM, _NOISE_STREAM = 1, 2


def training_arrays(
    split: Split, preprocessing: Preprocessing, *, batch_size: int, seed: int, first_step: int = 0
) -> Iterator[dict[str, np.ndarray]]:
    """The batches of `training_batches` as NumPy arrays, which needs no TensorFlow."""
    batches = _Batches(split, preprocessing, batch_size, seed, (0, 1))
    _check_step(first_step)
    return (batches.at(step) for step in itertools.count(first_step))


def _check_step(first_step: int) -> None:
    if first_step < 0:
        raise DataError(f"The first step is {first_step}. Use 0 or more.")


def training_batches(
    split: Split,
    preprocessing: Preprocessing,
    *,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    shard: tuple[int, int] = (0, 1),
) -> "tf.data.Dataset":
    """An endless, shuffled and augmented stream of batches with static shapes.

    Args:
        split: The images as the source gives them, not yet preprocessed.
        preprocessing: The run's preprocessing.
        batch_size: The size of the global batch.
        seed: Decides order, shifts, crops, jitter and pairs. No global seed plays a part.
        first_step: Where to start. The stream goes on as if it had run from step 0.
        shard: (i, n), for the i-th of n equal runs of rows of each global batch.

    Returns:
        Dicts of "images" float32 [b, H, W, C]; "labels" int32 [b] or [b, 2], if there are any;
        and, for two-digit data, "parts" float32 [b, 2, H, W, C]. Here b = batch_size / n.
    """
    batches = _Batches(split, preprocessing, batch_size, seed, shard)
    _check_step(first_step)
    # Made outside TensorFlow, so that trouble with it arrives as a plain DataError.
    first = batches.at(first_step)

    import tensorflow as tf

    def arrays_at(step: np.ndarray) -> list[np.ndarray]:
        with shutdown.producing():
            return list(batches.at(int(step)).values())

    def batch_at(step: tf.Tensor) -> dict[str, Any]:
        tensors = tf.numpy_function(
            arrays_at,
            [step],
            [tf.as_dtype(array.dtype) for array in first.values()],
            stateful=False,
        )
        return {
            key: tf.ensure_shape(tensor, array.shape)
            for (key, array), tensor in zip(first.items(), tf.nest.flatten(tensors), strict=True)
        }

    options = tf.data.Options()
    # `shard` has done the sharding already.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # More threads would only compete with the training loop for the interpreter.
    options.experimental_optimization.map_parallelization = False
    steps = tf.data.Dataset.counter(first_step)
    batched = steps.map(tf.autograph.experimental.do_not_convert(batch_at))
    return batched.prefetch(2).with_options(options)


class _Batches:
    """Makes one shard of any step's batch, in NumPy."""

    def __init__(
        self,
        split: Split,
        preprocessing: Preprocessing,
        batch_size: int,
        seed: int,
        shard: tuple[int, int],
    ) -> None:
        index, count = shard
        check_seed(seed)
        if not len(split):
            raise DataError("There are no images to train on. Check --dataset.")
        if not 0 <= index < count:
            raise DataError(f"There is no shard {index} among {count}. Count shards from 0.")
        if batch_size < 1 or batch_size % count:
            raise DataError(
                f"A batch of {batch_size} cannot be shared among {count} replica(s). "
                f"Make --batch_size a positive multiple of {count}."
            )
        self._split = split
        self._preprocessing = preprocessing
        self._batch_size = batch_size
        self._seed = seed
        self._rows = slice(index * batch_size // count, (index + 1) * batch_size // count)
        self._order = functools.lru_cache(maxsize=2)(self._shuffle)
        self._cache = _Cache.if_worthwhile(split, preprocessing)

    def at(self, step: int) -> dict[str, np.ndarray]:
        # Noise is drawn for the global batch, so that a row gets the same in any shard.
        generator = np.random.default_rng([self._seed, _NOISE_STREAM, step])
        noise = generator.random((self._batch_size, AUGMENT_NOISE + DRAW_NOISE))[self._rows]
        augment_noise, draw_noise = np.split(noise, [AUGMENT_NOISE], axis=1)
        indices = self._indices(step)
        if self._cache:
            images, labels, parts = self._cache.examples(indices)
        else:
            images, labels, parts = self._split._draw(
                indices, draw_noise, self._preprocessing._prepare
            )
        augment = functools.partial(self._preprocessing._augment, noise=augment_noise)
        batch = {"images": augment(images)}
        if labels is not None:
            batch["labels"] = labels.astype(np.int32)
        if parts is not None:
            batch["parts"] = np.stack([augment(parts[:, 0]), augment(parts[:, 1])], axis=1)
        return batch

    def _indices(self, step: int) -> np.ndarray:
        """Epochs follow one another without a gap, so a batch may span several."""
        positions = step * self._batch_size + np.arange(self._batch_size)[self._rows]
        epochs, offsets = np.divmod(positions, len(self._split))
        return np.concatenate(
            [self._order(int(epoch))[offsets[epochs == epoch]] for epoch in np.unique(epochs)]
        )

    def _shuffle(self, epoch: int) -> np.ndarray:
        generator = np.random.default_rng([self._seed, _ORDER_STREAM, epoch])
        return generator.permutation(len(self._split))


class _Cache:
    """Remembers images that were decoded or resized, from their first use on."""

    def __init__(self, split: Split, preprocessing: Preprocessing, shape: tuple[int, ...]) -> None:
        self._split = split
        self._prepare = preprocessing._prepare
        self._images = np.empty(shape, np.float32)
        self._known = np.zeros(len(split), bool)

    @classmethod
    def if_worthwhile(cls, split: Split, preprocessing: Preprocessing) -> "_Cache | None":
        size = preprocessing.size if preprocessing.crop else preprocessing.input_shape[:2]
        shape = (len(split), *size, preprocessing.channels)
        slow = split._slow or split.image_shape[:2] != preprocessing.size
        two_digits = split.labels is not None and split.labels.ndim == 2
        if slow and not two_digits and 4 * math.prod(shape) <= limits.CACHE_BYTES:
            return cls(split, preprocessing, shape)
        return None

    def examples(self, indices: np.ndarray) -> Examples:
        if len(new := np.unique(indices[~self._known[indices]])):
            self._images[new] = self._split._read_fitted(new, self._prepare)
            self._known[new] = True
        labels = self._split.labels
        return Examples(self._images[indices], None if labels is None else labels[indices], None)
