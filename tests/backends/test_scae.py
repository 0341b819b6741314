"""The stacked capsule autoencoder as a whole: its loss, what each term trains, and its example."""

import json
import runpy
import sys

import keras
import numpy as np
import pytest
import scipy.spatial
import scipy.stats
from keras import ops
from scipy.special import softmax

import capsules
from capsules.optimizers import authors_rmsprop
from tests import sample_files
from tests.backends.helpers import (
    BACKEND,
    array,
    assert_matches,
    at_once,
    close,
    gradient_of_sum,
    library,
)

IMAGES = np.float32(sample_files.digits(8, classes=4)[0][:, 2:-2:2, 2:-2:2, None] / 255)
TINY = {"conv_channels": [4], "conv_strides": [2], "num_parts": 3, "num_objects": 4}
TINY |= {"template_size": 3, "set_width": 4, "summary_width": 4, "object_units": 5}
each_likelihood = pytest.mark.parametrize("likelihood", ["whole", "parts"])


def built(shape=(12, 12, 1), **settings):
    keras.utils.set_random_seed(0)
    model = capsules.StackedCaps(**TINY | settings)
    model.build((None, *shape))
    return model


def gradients(model, images, *objectives):
    """For each function of the training losses, its gradient by each weight's id."""
    weights = model.trainable_weights
    values = [weight.value for weight in weights]

    def measured():
        losses, _ = model._measure({"images": ops.array(images)}, training=True)
        return [ops.mean(objective(losses)) for objective in objectives]

    if BACKEND == "jax":

        def stateless(values):
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return measured()

        found = library.jit(library.jacrev(stateless))(values)
    elif BACKEND == "torch":
        options = {"materialize_grads": True}
        found = [library.autograd.grad(v, values, retain_graph=True, **options) for v in measured()]
    else:
        with library.GradientTape(persistent=True) as tape:
            losses = measured()
        found = [tape.gradient(v, values, unconnected_gradients="zero") for v in losses]
    as_arrays = ([array(ops.convert_to_tensor(g, sparse=False)) for g in each] for each in found)
    return [dict(zip(map(id, weights), each, strict=True)) for each in as_arrays]


@each_likelihood
def test_each_stage_is_trained_by_its_own_loss_and_the_features_by_both(likelihood):
    model = built(likelihood=likelihood, image_weight=1)
    by_image, by_objects = gradients(
        model, IMAGES, lambda x: x["image_excess"], lambda x: x["loss"] - x["image_excess"]
    )
    upper = [id(w) for layer in (model.set_transformer, model.object_caps) for w in layer.weights]
    assert not any(by_image[key].any() for key in upper)
    assert all(by_image[id(w)].any() for w in model.templates.weights)
    assert not any(by_objects[id(w)].any() for w in model.templates.weights)
    assert by_objects[id(model.object_caps.relations)].any()
    assert by_objects[id(model.set_transformer.embed.kernel)].any()
    read_out = id(model.part_caps.read_out.kernel)  # The pose, the features and the presence.
    assert list(by_objects[read_out].any(axis=(0, 1))) == [False] * 6 + [True] * 16 + [False]
    assert by_image[read_out].any(axis=(0, 1)).all()


def test_the_authors_loss_is_the_weighted_sum_of_its_terms():
    model = built(likelihood="parts", image_weight=1, num_clusters=2)
    found = model.activations(IMAGES, model.activation_names)
    losses = at_once(lambda x: model.losses_of({"images": x}, found), IMAGES)
    p, n = found["latent"][..., 0], found["mass"]
    expected = (
        array(losses["image_excess"])
        - np.sum(found["part_presences"] * found["part_fits"], axis=1)
        + 10 * found["deformations"].sum(axis=1)
        + 2 * (p.sum(axis=1) - 4 / 2) ** 2
        + 0.35 * (128 / 8) ** 2 * np.mean((p.sum(axis=0) - 8 / 2) ** 2)
        + 0.7 * scipy.stats.entropy(n, axis=1)
        - 0.2 * scipy.stats.entropy(n.sum(axis=0))
    )
    close(losses["loss"], expected, 1e-5)
    assert n.sum(axis=1).max() <= 3


def test_our_loss_shares_each_image_among_the_wholes_that_fit():
    model = built()
    found = model.activations(IMAGES, model.activation_names)
    losses = at_once(lambda x: model.losses_of({"images": x}, found), IMAGES)
    shares = softmax(0.18 * found["object_fits"], axis=1)
    close(found["mass"], 3 * shares, 1e-5)
    for axis in (0, 1, 0, 1):
        shares /= shares.sum(axis, keepdims=True)
    gains = found["object_fits"] + 10 * np.log(found["latent"][..., 0])
    close(losses["loss"], 5 * array(losses["image_excess"]) - np.sum(shares * gains, 1), 1e-5)


def test_the_fast_form_has_the_plain_forms_gradients():
    plain, fast = (
        gradients(built(implementation=form, sampled_pixels=0), IMAGES, lambda x: x["loss"])[0]
        for form in ("plain", "auto")
    )
    for ours, theirs in zip(fast.values(), plain.values(), strict=True):
        close(ours, theirs, atol=1e-4 * max(1, np.abs(theirs).max()))


@each_likelihood
def test_blank_and_colour_images_and_logits_of_100_give_finite_gradients(likelihood):
    model = built((12, 12, 3), likelihood=likelihood)
    for bias in (
        model.part_caps.read_out.bias,
        model.object_caps.describe.bias,
        model.templates.alphas,
    ):
        bias.assign(100 * (-1.0) ** np.indices(bias.shape).sum(axis=0))
    images = IMAGES[:4] * np.float32([1, 0.5, 0.2])
    images[0], images[1] = 0, 1
    (found,) = gradients(model, images, lambda x: x["loss"])
    assert all(np.isfinite(each).all() for each in found.values())
    assert np.isfinite(array(model.losses_on({"images": images})["loss"])).all()


def test_it_learns_in_fit_and_is_saved_whole(tmp_path):
    model = built(learning_rate=0.02, warmup_steps=2, decay_steps=40)
    before = model.encode(IMAGES)
    losses = model.fit(IMAGES, batch_size=8, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 10 and np.abs(model.encode(IMAGES) - before).max() > 1e-3
    model.save(tmp_path / "model.keras")
    close(keras.models.load_model(tmp_path / "model.keras").encode(IMAGES), model.encode(IMAGES))


def test_rmsprop_follows_tensorflow_1():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.float32([[2]])])
    model.compile(authors_rmsprop(0.1, batch_size=2), "mse")
    model.fit(np.ones((3, 1)), np.zeros((3, 1)), batch_size=1, verbose=0)
    weight, mean_square, momentum = 2, 1, 0
    for _ in range(3):
        mean_square = 0.9 * mean_square + 0.1 * (2 * weight) ** 2
        momentum = 0.9 * momentum + 0.1 * 2 * weight / np.sqrt(mean_square + 0.01 / 4)
        weight -= momentum
    close(model.get_weights()[0], [[weight]], 1e-5)


def test_predict_builds_it_with_templates_that_are_orthogonal():
    model = capsules.StackedCaps(**TINY)
    assert model.predict(IMAGES, verbose=0)["reconstruction"].shape == IMAGES.shape
    rows = 4 * model.templates.logits.numpy().reshape(3, 9)
    close([rows.min(), rows.max()], [0, 1], atol=1e-6)
    steps = rows - np.roll(rows, 1, axis=0)  # Between orthogonal vectors, all are equally long.
    close(np.linalg.norm(steps, axis=1), np.full(3, np.linalg.norm(steps[0])), 1e-5)


def test_outside_training_the_code_has_its_whole_gradient():
    """As an attack needs. The convolution is left out, so that no ReLU of it blurs the slope."""
    model = built((2, 2, 1), conv_channels=[], conv_strides=[])
    image, nudges = IMAGES[:1, 5:7, 5:7], 0.002 * np.eye(4, dtype="float32").reshape(4, 2, 2, 1)
    model.object_caps.describe.kernel.assign(30 * model.object_caps.describe.kernel)
    up, down = (model.encode(image + sign * nudges)[:, 0, 0] for sign in (1, -1))
    slope = at_once(lambda x: gradient_of_sum(lambda x: model(x)["latent"][:, 0], x), image)
    assert_matches(array(slope).ravel(), (up - down) / 0.004, "the slope", 0.03)


def test_held_out_images_are_scored_a_few_at_a_time(monkeypatch):
    model = built()
    found = model.activations(IMAGES, model.activation_names)
    whole = at_once(lambda x: model.losses_of({"images": x}, found), IMAGES)
    monkeypatch.setattr(model, "largest_batch", lambda _: 3)
    close(model.losses_on({"images": IMAGES})["loss"], whole["loss"], 1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"prior_within_weight": 1}, "no effect with likelihood=whole"),
        ({"likelihood": "parts", "sharpness": 1}, "no effect with likelihood=parts"),
        ({"conv_strides": [2, 2]}, "an entry for each"),
        ({"conv_channels": [2, 2, 2], "conv_strides": [2, 2, 2]}, "too small"),
        ({"template_gain": 0}, "template_gain"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        built(**settings)


CONSTELLATIONS = str(sample_files.ROOT / "examples" / "constellations.py")


def test_constellations_are_squares_and_a_triangle_and_are_scored_by_matching():
    example = runpy.run_path(CONSTELLATIONS)
    inputs, shapes = next(example["examples"](np.random.default_rng(5), 400))
    assert np.abs(inputs[..., :2]).max() < 1.1 and abs(inputs[..., 2].mean() - 0.5) < 0.05
    for shape, sides in enumerate([[4, 4, 4, 4, 8, 8]] * 2 + [[4, 5, 5]]):
        corners = inputs[0][shapes[0] == shape]
        found = np.sort(scipy.spatial.distance.pdist(corners)) ** 2
        close(found / found[0], np.divide(sides, 4), 1e-4)
    true, found = np.array([[0, 0, 0, 1, 1, 2]]), np.array([[2, 2, 1, 1, 1, 1]])
    assert example["wrongly_grouped"](found, true, true < 2) == pytest.approx(1 / 5)


def test_the_constellations_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "--steps=2", "--batch_size=4", "--examples=40"])
    runpy.run_path(CONSTELLATIONS, run_name="__main__")
    wrong = json.loads(capsys.readouterr().out.splitlines()[-1])["wrongly_grouped"]
    assert 0 < wrong["by_distance"] < wrong["one_group"] and 0 < wrong["capsules"] < 0.7
