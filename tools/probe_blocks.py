"""Scores the parents' state z after each block of a capsule transformer, under `affine`.

Usage: python tools/probe_blocks.py RUN_DIR > probes.json
"""

import json
import sys
from unittest import mock

import numpy as np

import data
from capsules import TransformerCaps
from capsules.transformer.block import Block
from experiments.runs.images import open_images
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier
from experiments.scoring.protocols import Protocols


def states_of(model: TransformerCaps, images: data.Split) -> np.ndarray:
    """[blocks, N, L·D]."""
    found, call = [], Block.call

    def recording(block: Block, *inputs: object) -> tuple:
        x, z, coupling = call(block, *inputs)
        found.append(np.transpose(z).reshape(-1, np.prod(model.code_shape)))
        return x, z, coupling

    with mock.patch.object(Block, "call", recording):
        for batch in images.batches(500):
            model.encoder_outputs(batch)
    count = model.hparams.num_blocks
    return np.array([np.concatenate(found[block::count]) for block in range(count)])


def main(folder: str) -> None:
    run = Run.open(folder)
    assert isinstance(run.model, TransformerCaps)
    task = Protocols(*open_images(run), allow_real=False).task("affine")
    fit, scored = task.fit.split, task.scored.split
    assert fit.labels is not None
    pairs = zip(states_of(run.model, fit), states_of(run.model, scored), strict=True)
    accuracies = [
        np.mean(
            Classifier(gamma="scale").fit(known, fit.labels, 10)(new).argmax(1) == scored.labels
        )
        for known, new in pairs
    ]
    print(
        json.dumps({"test_set": task.scored.name, "train_size": len(fit), "accuracy": accuracies})
    )


if __name__ == "__main__":
    main(sys.argv[1])
