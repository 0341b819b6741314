"""Our numbers against those of the authors' code under TensorFlow 1.15."""

import json
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

import capsules
from capsules.upstream import load_upstream_weights, upstream_variables
from tests.backends.helpers import BACKEND, assert_matches

FILES = sorted((Path(__file__).parents[1] / "reference").glob("*.npz"))
WITH_STEPS = [path for path in FILES if "steps/loss" in np.load(path)]


@pytest.fixture(params=["plain", "tuned", *["fused"] * (BACKEND == "tensorflow")])
def implementation(request, monkeypatch):
    """The reference batches are too small for a layer to choose its fused form by itself."""
    if request.param != "fused":
        yield request.param
        return
    from capsules.tuned import latent, primary, xla

    if not xla.can_compile():
        pytest.skip("This TensorFlow has no XLA for the CPU, so it never fuses")
    monkeypatch.setattr(latent, "is_worth_fusing", lambda *_: True)
    monkeypatch.setattr(primary, "is_worth_fusing", lambda *_: True)
    monkeypatch.setattr(latent, "route_fused", spy := mock.Mock(wraps=latent.route_fused))
    yield "tuned"
    spy.assert_called()


def upstream_model(reference, implementation):
    meta = json.loads(str(reference["meta"]))
    rng = np.random.RandomState(meta["seed"])
    weights = {
        name: rng.normal(0, sd, shape).astype("float32") for name, shape, sd in meta["weights"]
    }
    model = capsules.SparseCaps(**meta["hparams"], implementation=implementation)
    model.build(reference["images"].shape[1:])
    load_upstream_weights(
        model, weights | {"boosting_weights/boosting_weights": reference["boost"]}
    )
    return model


class GradientKeeper(keras.optimizers.SGD):
    """Leaves the weights alone, and keeps the gradients that the training step hands over."""

    def build(self, variables):
        super().build(variables)
        self.kept = self.add_optimizer_variables(variables, "kept")

    def update_step(self, gradient, variable, learning_rate):
        self.assign(self.kept[self._get_variable_index(variable)], gradient)


def test_every_reference_file_is_here():
    assert (len(FILES), len(WITH_STEPS)) == (8, 3)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_outputs_and_gradients(path, implementation):
    reference = np.load(path)
    model = upstream_model(reference, implementation)
    images, labels = reference["images"][0], reference["labels"][0]

    outputs = model.forward(keras.ops.convert_to_tensor(images / 255, "float32"), labels)
    for name in ("latent", "support", "reconstruction"):
        assert_matches(outputs[name], reference[name], name)
    assert_matches(outputs["coupling"][:1], reference["coupling"], "coupling")

    model.compile(GradientKeeper())
    assert_matches(model.train_on_batch(images, labels), reference["loss"], "loss")
    variables = upstream_variables(model)
    assert {f"gradient/{name}" for name in variables} == {k for k in reference if "gradient/" in k}
    for name, variable in variables.items():
        gradient = model.optimizer.kept[model.optimizer._get_variable_index(variable)].numpy()
        sample = gradient.ravel()[:: max(1, gradient.size // 500) | 1]
        assert_matches(sample, reference[f"gradient/{name}"], name)


@pytest.mark.parametrize("path", WITH_STEPS, ids=lambda path: path.stem)
def test_eight_steps_of_fit(path, implementation):
    reference = np.load(path)
    model = upstream_model(reference, implementation)
    seen = {"loss": [], "frequency": [], "boost": []}

    class Recorder(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen["loss"].append(logs["loss"])
            seen["frequency"].append(self.model.sparse_mask.frequency.numpy())
            seen["boost"].append(self.model.sparse_mask.boost.numpy())
            self.model.reset_metrics()

    model.fit(
        np.concatenate(reference["images"]),
        np.concatenate(reference["labels"]),
        batch_size=reference["images"].shape[1],
        shuffle=False,
        verbose=0,
        callbacks=[Recorder()],
    )
    for name, values in seen.items():
        assert_matches(values, reference[f"steps/{name}"], name)
