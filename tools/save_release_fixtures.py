"""Saves what a user of this version would store, for the tests of every later version.

Usage: python tools/save_release_fixtures.py tests/released_runs/format-N

It uses only what the manual shows. For an older format, run the script of that release.
"""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

import capsules
import data

_CAPSULES = "conv_channels=2,num_prime_capsules=1,num_prime_atoms=2,decoder_units=[2]"
_CODE = "num_latent_atoms=4,boost_step=2"
_STACKED = (
    "conv_channels=[4],conv_strides=[4],num_parts=3,part_features=2,template_size=3,num_objects=4,"
    "set_width=4,set_blocks=1,summary_width=4,object_units=4"
)
_DIGITS = "--preset=tiny --dataset=mnist_sample --hparams_override="
_OWN = f"--preset=tiny --hparams_override={_CAPSULES},{_CODE}"
RUNS = {
    "sparse": f"{_DIGITS}{_CAPSULES},{_CODE},num_latent_capsules=8",
    "dense": f"--mode=dense {_DIGITS}{_CAPSULES},{_CODE}",
    "supcaps": f"--mode=supcaps {_DIGITS}{_CAPSULES},{_CODE}",
    "cnn": f"--mode=cnn {_DIGITS}conv_channels=[2,2],hidden_units=8",
    "group": f"--mode=group {_DIGITS}conv_channels=[2,2,4],hidden_units=4,decoder_units=[2]",
    "em": f"--mode=em {_DIGITS}conv_channels=2,num_prime_capsules=2,capsule_types=[2]",
    "framed": "--preset=framed --dataset=mnist_sample --hparams_override="
    f"{_CAPSULES},num_latent_atoms=2,num_latent_capsules=4,frame_size=14",
    "efficient": f"--mode=efficient {_DIGITS}conv_channels=[2,2,2,8],decoder_units=[2]",
    "transformer_caps": f"--mode=transformer {_DIGITS}conv_channels=[2,2],num_prime_capsules=2,"
    f"num_prime_atoms=4,num_blocks=2,canvas_size=4,decoder_units=[2],{_CODE},num_latent_capsules=4",
    "scae": f"--mode=scae {_DIGITS}{_STACKED},num_deformations=1",
    "scae_paper": f"--mode=scae {_DIGITS.replace('tiny', 'paper')}{_STACKED},object_features=2",
    "labelled": f"{_OWN} --dataset=labelled.npz --image_size=20 --invert",
    "unlabelled": f"{_OWN} --dataset=unlabelled.npz",
}
SHOWN = 8


def _command(name: str, arguments: str) -> None:
    subprocess.run([sys.executable, "-m", f"experiments.{name}", *arguments.split()], check=True)


def settle_ranks(run: Path) -> None:
    """Has a run that ranks its capsules go on in float64.

    After so few steps, two supports may differ only in float32's last bit. The processor's
    rounding would then decide their ranks, and so every later step.
    """
    config = json.loads((run / "config.json").read_text())
    if config["hparams"].get("mask_type") == "weighted-routing":
        (run / "config.json").write_text(json.dumps(config | {"precision": "float64"}))


def save_run(name: str, target: Path) -> dict[str, np.ndarray]:
    """Keeps the run at step 4. Returns its first codes then, and after resuming to step 8."""
    expected = {}
    for step in (4, 8):
        _command("train", f"{RUNS[name]} --batch_size=8 --max_steps={step} --run_dir={name}")
        if step == 4:
            shutil.copytree(name, target, ignore=shutil.ignore_patterns("logs", ".*lock*"))
            settle_ranks(Path(name))
        _command("encode", f"--run_dir={name} --output={name}-{step}.npz")
        expected[f"{name}_{step}"] = np.load(f"{name}-{step}.npz")["latent"][:SHOWN]
    config = json.loads((target / "config.json").read_text())
    config["data"]["dataset"] = config["data"]["dataset"].replace(os.getcwd(), "/moved")
    (target / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    return expected


def save_models(images: np.ndarray, folder: Path) -> dict[str, np.ndarray]:
    """A user's own model of our layers, and a transformer, with their outputs."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input((28, 28, 1))
    views, _ = capsules.Frame(20)(inputs)
    features = keras.layers.Conv2D(2, 9, activation="relu")(views[:, 0])
    u = capsules.PrimaryCaps(num_types=2)(features)
    v, c = capsules.LatentCaps(num_capsules=8, return_coupling=True)(u)
    masked = capsules.SparseMask(num_types=2)([v, c])
    model = keras.Model(inputs, capsules.Decoder((28, 28, 1), [2])(masked))
    model.compile("adam", capsules.reconstruction_loss)
    model.fit(images, images, batch_size=8, callbacks=[capsules.Boosting(2)], verbose=0)
    model.save(folder / "own_model.keras")

    small = {"num_prime_atoms": 2, "decoder_units": [2]}
    transformer = capsules.CapsuleTransformer(
        conv_channels=2, num_prime_capsules=1, num_latent_atoms=4, hparams=small, random_state=0
    )
    rows = np.round(255 * images).reshape(len(images), -1)
    codes = transformer.fit(rows).transform(rows[:SHOWN])
    (folder / "transformer.pickle").write_bytes(pickle.dumps(transformer))
    return {
        "own_model": model.predict(images[:SHOWN], verbose=0),
        "transformer": codes,
        "transformer_drawn": transformer.inverse_transform(codes),
    }


def main(folder: Path) -> None:
    digits = data.load("mnist_sample").test.take(range(40))
    images = digits.read(slice(None))
    pixels = np.round(255 * images).astype(np.uint8)
    folder.mkdir(parents=True)
    np.savez_compressed(folder / "labelled.npz", images=pixels, labels=np.arange(40) % 2)
    np.savez_compressed(folder / "unlabelled.npz", images=pixels)
    expected = save_models(images, folder)
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for name in ("labelled.npz", "unlabelled.npz"):
            shutil.copy(folder / name, name)
        for name in RUNS:
            expected |= save_run(name, folder / name)
        shutil.copy("labelled-4.npz", folder / "codes.npz")
    np.savez_compressed(folder / "outputs.npz", allow_pickle=False, **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
