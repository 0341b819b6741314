"""Scores the codes of `ViewCaps` beside their controls, by the method of docs/views.md.

    python tools/compare_views.py plankton.npz --orientation=any --output=results.json

Rows are added to the file as they arrive, and those that it already has are not made again.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

import data
from capsules import ViewCaps
from capsules.backend import as_graph, to_numpy
from capsules.views import augment, bank
from capsules.views.model import BATCH_SIZE
from capsules.views.stems import ResNetStem

TRAINING_IMAGES, TEST_IMAGES = 2400, 1200
COMPONENTS, FEW_LABELS, DRAWS = 128, 10, 8
HEADS: dict[str, dict] = {
    "sparse capsules": {},
    "unmasked capsules": {"mask_type": "none"},
    "MLP": {"head": "mlp"},
}

Scores = dict[str, float]


class WholeResNet(ResNetStem):
    stage_widths = (64, 128, 256, 512)

    def call(self, squares: np.ndarray) -> np.ndarray:
        return keras.ops.mean(self.stages(self.standardized_rgb(squares)), axis=(1, 2))


def sample(dataset: str) -> tuple[np.ndarray, np.ndarray, int]:
    """The images and labels, and how many of them, from the first, are for training."""
    source = data.load(dataset)
    splits = [
        split.take(np.random.default_rng(0).permutation(len(split))[:most])
        for split, most in ((source.train, TRAINING_IMAGES), (source.test, TEST_IMAGES))
    ]
    images = np.concatenate([split.read(slice(None)) for split in splits])
    return images, np.concatenate([np.asarray(split.labels) for split in splits]), len(splits[0])


def scores(features: np.ndarray, labels: np.ndarray, count: int) -> Scores:
    features = features.reshape(len(features), -1)
    pca = PCA(min(COMPONENTS, count), random_state=0).fit(features[:count])
    codes, classes = normalize(pca.transform(features)), np.unique(labels)

    def svm(rows: np.ndarray) -> float:
        return SVC(C=10).fit(codes[rows], labels[rows]).score(codes[count:], labels[count:])

    generator = np.random.default_rng(0)
    members = [np.flatnonzero(labels[:count] == each) for each in classes]
    draws = [[generator.permutation(rows)[:FEW_LABELS] for rows in members] for _ in range(DRAWS)]
    means = KMeans(len(classes), n_init=10, random_state=0).fit(codes[:count])
    _, names = linear_sum_assignment(contingency_matrix(means.labels_, labels[:count]), True)
    return {
        "few_labels": float(np.mean([svm(np.concatenate(draw)) for draw in draws])),
        "all_labels": svm(np.arange(count)),
        "k_means": float(np.mean(classes[names[means.predict(codes[count:])]] == labels[count:])),
    }


def purity(groups: np.ndarray, labels: np.ndarray, count: int) -> float:
    """Each group is named after its commonest training class, and scored on the test images."""
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups[:count], labels[:count]), 1)
    return float(np.mean(counts.argmax(axis=1)[groups[count:]] == labels[count:]))


def in_batches(function: Callable, images: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    traced = as_graph(function)
    pieces = (
        keras.ops.convert_to_tensor(images[i : i + size]) for i in range(0, len(images), size)
    )
    return np.concatenate([to_numpy(traced(piece)) for piece in pieces], axis)


def pooled_resnet(images: np.ndarray) -> np.ndarray:
    network = WholeResNet()
    network.build((None, 96, 96, images.shape[3]))
    network.load(None)
    return in_batches(lambda x: network(augment.squared(x, 96)), images, 48)


def rows_of_seeds(dataset: str, orientation: str, seeds: list[int]) -> Iterator[list[dict]]:
    """The heads of one seed share its views. The frozen controls come with seed 0."""
    images, labels, count = sample(dataset)
    grids = None
    for seed in seeds:
        models: dict[str, ViewCaps] = {}
        rows: dict[str, Scores] = {}
        for name, settings in HEADS.items():
            keras.utils.set_random_seed(seed)
            models[name] = ViewCaps(orientation=orientation, **settings)
            models[name].build(images.shape)
        first = models["sparse capsules"]
        views = first.bank_of(images.__getitem__, count, seed)
        if grids is None:
            grids = in_batches(first.fixed_grids, images, 12, axis=1)  # [V, N, G, G, F]
        if seed == 0:
            frozen = {"pixels": images, "pooled ResNet-18": pooled_resnet(images), "grid": grids[0]}
            rows |= {name: scores(each, labels, count) for name, each in frozen.items()}
        for name, model in models.items():
            model.calibration.set_weights(first.calibration.get_weights())
            model.fit(bank.Pairs(views, BATCH_SIZE, model.hparams.decay_steps), verbose=0)
            pieces = [model.outputs_of_grids(piece) for piece in np.array_split(grids, 16, axis=1)]
            found = {key: np.concatenate([to_numpy(p[key]) for p in pieces]) for key in pieces[0]}
            rows[name] = scores(found["latent"], labels, count)
            if model is first:
                capsules = model.hparams.num_latent_capsules
                rows["steady components"] = scores(found["latent"][:, capsules:], labels, count)
                rows[name]["owner_purity"] = purity(found["mask"].argmax(axis=1), labels, count)
                means = KMeans(capsules, n_init=10, random_state=0)
                codes = found["latent"].reshape(len(images), -1)
                groups = means.fit(codes[:count]).predict(codes)
                rows[name]["k_means_purity"] = purity(groups, labels, count)
        shared = {"set": Path(dataset).stem, "orientation": orientation, "seed": seed}
        shared |= {"train_size": count, "test_size": len(images) - count}
        shared |= {"steps": first.hparams.decay_steps}
        yield [shared | {"features": name} | row for name, row in rows.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--orientation", default="upright")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, required=True)
    flags = parser.parse_args()
    rows = json.loads(flags.output.read_text()) if flags.output.exists() else []
    done = {row["seed"] for row in rows if row["set"] == Path(flags.dataset).stem}
    seeds = [seed for seed in flags.seeds if seed not in done]
    for new in rows_of_seeds(flags.dataset, flags.orientation, seeds):
        rows += new
        flags.output.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
