"""Trains the paper's model on shifted digits, under any Keras backend, and writes its codes.

    KERAS_BACKEND=jax python examples/train_on_any_backend.py --dataset=mnist

`python -m experiments.import_checkpoint --checkpoint=trained/model.keras` then makes it a run.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np

import capsules
import data

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--dataset", default="mnist_sample", help="A named set, or your own images.")
parser.add_argument("--data_dir", help="Where a named set is kept.")
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--batch_size", type=int, default=128)
parser.add_argument("--settings", type=json.loads, default={}, help="Of SparseCaps, as JSON.")
parser.add_argument("--output", type=Path, default="trained", help="A new or empty folder.")
flags = parser.parse_args()
if any(flags.output.glob("*")):
    parser.error(f"{flags.output} is not empty. Choose another --output.")

source = data.load(flags.dataset, data_dir=flags.data_dir)
preprocessing = data.Preprocessing.for_source(source)  # Pads digits to 40×40, and shifts them.
batches = data.training_arrays(source.train, preprocessing, batch_size=flags.batch_size, seed=0)
flags.output.mkdir(parents=True, exist_ok=True)

keras.utils.set_random_seed(0)
model = capsules.SparseCaps(**flags.settings)
model.fit(batches, steps_per_epoch=flags.steps, shuffle=False)
codes = model.encode(preprocessing.apply(source.test).read(slice(None)))

# The saved model then prepares images itself.
model.intake = capsules.Intake.like(preprocessing, backdrop=source.reading.ground)
model.save(flags.output / "model.keras")
np.save(flags.output / "codes.npy", codes)
print(f"Wrote model.keras and the test images' codes {codes.shape} to {flags.output}.")
