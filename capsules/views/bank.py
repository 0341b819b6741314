"""Views that have passed a frozen stem once, and the pairs of them that a head learns from."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from tqdm import tqdm

from capsules.backend import Tensor, to_numpy

_IMAGES_AT_ONCE = 16
_COMPARED_COMPONENTS = 128
_IMAGES_PER_NEIGHBOUR = 50  # In a smaller set, the nearest are too often of another kind.
# Keep the uses of the seed apart.
_CHOICE_STREAM, _NOISE_STREAM, _PAIR_STREAM = 1, 2, 3


def chosen_images(count: int, most: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng([seed, _CHOICE_STREAM]).permutation(count)[:most])


def gathered(
    grids_of: Callable[[np.ndarray, np.ndarray], Tensor],
    chosen: np.ndarray,
    noise_shape: tuple[int, ...],
    seed: int,
    verbose: bool,
) -> np.ndarray:
    """`grids_of(indices, noise)` for all the chosen images, as float16 [N, V, G, G, F]."""
    generator, grids = np.random.default_rng([seed, _NOISE_STREAM]), None
    options = {"desc": "viewing", "unit": "image", "disable": None if verbose else True}
    with tqdm(total=len(chosen), leave=False, **options) as bar:
        for start in range(0, len(chosen), _IMAGES_AT_ONCE):
            indices = chosen[start : start + _IMAGES_AT_ONCE]
            noise = generator.uniform(-1, 1, (len(indices), *noise_shape)).astype(np.float32)
            found = to_numpy(grids_of(indices, noise))
            if grids is None:
                grids = np.empty((len(chosen), *found.shape[1:]), np.float16)
            grids[start : start + len(indices)] = found
            bar.update(len(indices))
    assert grids is not None
    return grids


def nearest(components: np.ndarray, most: int) -> np.ndarray:
    """The neighbours [N, K] of each image, by the angle between steady components."""
    count = min(most, len(components) // _IMAGES_PER_NEIGHBOUR)
    if not count:
        return np.arange(len(components))[:, None]
    index = NearestNeighbors(n_neighbors=count).fit(normalize(components[:, :_COMPARED_COMPONENTS]))
    return index.kneighbors(return_distance=False)


@dataclasses.dataclass(frozen=True)
class ViewBank:
    grids: np.ndarray  # [N, V, G, G, F]
    neighbours: np.ndarray  # [N, K]
    seed: int

    def pairs(self, step: int, batch_size: int) -> np.ndarray:
        """[B, 2, G, G, F], by the seed and the step alone. Half the partners are neighbours."""
        generator = np.random.default_rng([self.seed, _PAIR_STREAM, step])
        count, views = self.grids.shape[:2]
        images = np.resize(generator.permutation(count), batch_size)
        near = self.neighbours[images, generator.integers(0, self.neighbours.shape[1], batch_size)]
        partners = np.where(generator.random(batch_size) < 0.5, near, images)
        view = generator.integers(0, views, batch_size)
        other = (view + generator.integers(1, views, batch_size)) % views
        return self.grids[np.c_[images, partners], np.c_[view, other]].astype(np.float32)


class Pairs(keras.utils.PyDataset):
    """A bank's batches for `fit`, new in each epoch."""

    def __init__(self, bank: ViewBank, batch_size: int, steps: int) -> None:
        super().__init__()
        self.bank, self.batch_size, self.steps, self.step = bank, batch_size, steps, 0

    def on_epoch_end(self) -> None:
        self.step += self.steps

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray]]:
        return ({"grids": self.bank.pairs(self.step + index, self.batch_size)},)
