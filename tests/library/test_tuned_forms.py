"""The tuned forms against the plain ones, in values and gradients, over many shapes."""

import contextlib
import math
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import capsules
from capsules import SparseCaps
from capsules.layers.primary import primary_capsules
from capsules.layers.routing import route_stored_votes
from capsules.tuned import frequency, fused_routing, latent, primary, sweeps, vote_free, xla

sizes = st.integers
# The paper's size holds millions of weights, whose values do not decide a form.
BLANK = {"kernel_initializer": "zeros"}


@contextlib.contextmanager
def uncompiled():
    """Runs a fused form's own arithmetic, since XLA would compile anew for each of many shapes."""
    tf.config.run_functions_eagerly(True)
    try:
        with mock.patch.object(sweeps, "barrier", lambda: lambda x: [x]):
            yield
    finally:
        tf.config.run_functions_eagerly(False)


def values_and_gradients(function, shapes):
    rng = np.random.default_rng(0)
    inputs = [tf.constant(rng.normal(size=shape)) for shape in shapes]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = tf.nest.flatten(function(*inputs))
        loss = sum(tf.reduce_sum(output * rng.normal(size=output.shape)) for output in outputs)
    return [*outputs, *tape.gradient(loss, inputs)]


def assert_same(tuned, plain, shapes):
    results = values_and_gradients(tuned, shapes), values_and_gradients(plain, shapes)
    for ours, reference in zip(*results, strict=True):
        assert ours.shape == reference.shape
        np.testing.assert_allclose(ours, reference, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("fused", [False, True])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    batch=sizes(1, 3),
    kernel=st.tuples(sizes(1, 9), sizes(1, 9)),
    extra=st.tuples(sizes(0, 12), sizes(0, 12)),
    strides=st.tuples(sizes(1, 4), sizes(1, 4)),
    channels=st.sampled_from([1, 3, 32]),
    filters=sizes(1, 4),
)
@example(batch=2, kernel=(9, 9), extra=(23, 23), strides=(2, 2), channels=32, filters=3)
def test_frequency_convolution(fused, **case):
    with uncompiled():
        assert_convolves_alike(fused, **case)


def test_the_compiled_frequency_convolution():
    assert_convolves_alike(True, 2, (5, 4), (6, 9), (2, 3), channels=3, filters=2)


def assert_convolves_alike(fused, batch, kernel, extra, strides, channels, filters):
    assert_same(
        lambda x, k: frequency.frequency_conv2d(x, k, strides, fused),
        lambda x, k: tf.nn.conv2d(x, k, strides, "VALID"),
        [(batch, *np.add(kernel, extra), channels), (*kernel, channels, filters)],
    )


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    patch=st.tuples(sizes(1, 3), sizes(1, 3)),
    kernel=st.tuples(sizes(1, 5), sizes(1, 5)),
    extra=st.tuples(sizes(0, 6), sizes(0, 6)),
    strides=st.tuples(sizes(1, 3), sizes(1, 3)),
    channels=st.sampled_from([1, 3]),
)
@example(patch=(2, 3), kernel=(5, 3), extra=(2, 5), strides=(2, 3), channels=3)
def test_both_convolutions_in_phases(patch, kernel, extra, strides, channels):
    conv = keras.layers.Conv2D(
        27, patch, activation="relu", bias_initializer="random_normal", dtype="float64"
    )
    layer = capsules.PrimaryCaps(
        2, 3, kernel_size=kernel, strides=strides, implementation="plain", dtype="float64"
    )
    rng = np.random.default_rng(0)
    images = tf.constant(rng.normal(size=(3, *(np.sum([patch, kernel, extra], 0) - 1), channels)))
    direction = rng.normal(size=layer(conv(images)).shape)

    def results(function):
        with tf.GradientTape() as tape:
            tape.watch(images)
            outputs = function()
            loss = tf.reduce_sum(outputs * direction)
        return [outputs, *tape.gradient(loss, [images, *conv.weights, *layer.weights])]

    expected = results(lambda: layer(conv(images)))
    with (
        uncompiled(),
        mock.patch.object(primary, "_fuses", return_value=True),
        mock.patch.object(capsules.PrimaryCaps, "convolve", side_effect=AssertionError),
    ):
        merged = results(lambda: primary_capsules(conv, layer, images))
    for ours, reference in zip(merged, expected, strict=True):
        np.testing.assert_allclose(ours, reference, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    ("batch", "first", "second", "is_fused", "is_merged"),
    [
        (128, {}, {}, True, True),
        (128, {}, {"implementation": "tuned"}, True, True),
        (128, {}, {"implementation": "plain"}, False, False),
        (128, {}, {"padding": "same"}, True, False),
        (128, {}, {"num_types": 1}, False, False),
        (128, {}, {"dtype": "mixed_bfloat16"}, False, False),
        (128, {"padding": "same"}, {}, True, False),
        (128, {"dilation_rate": 2}, {}, True, False),
        (128, {"use_bias": False}, {}, True, False),
        (None, {}, {}, False, False),
        (16, {}, {}, False, False),
    ],
)
def test_which_convolutions_fuse_and_merge(batch, first, second, is_fused, is_merged):
    conv, layer = keras.layers.Conv2D(256, 9, **first), capsules.PrimaryCaps(**second | BLANK)
    shape = (batch, 40, 40, 1)
    conv.build(shape)
    layer.build(conv.compute_output_shape(shape))
    spy = mock.patch.object(primary, "convolve_into_phases", wraps=primary.convolve_into_phases)
    with xla.fusing_allowed(), spy as merge:
        assert needs_xla(lambda images: primary_capsules(conv, layer, images), shape) == is_fused
    assert merge.called == is_merged


def assert_routes_alike(route, batch, inputs, atoms, outputs, output_atoms, iterations, leaky):
    assert_same(
        lambda *x: route(*x, iterations, leaky),
        lambda *x: route_stored_votes(*x, iterations, leaky),
        [(batch, inputs, atoms), (inputs, atoms, outputs, output_atoms), (outputs, output_atoms)],
    )


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    batch=sizes(1, 4),
    inputs=sizes(1, 13),
    atoms=sizes(1, 5),
    outputs=sizes(1, 5),
    output_atoms=sizes(1, 4),
    iterations=sizes(1, 4),
    leaky=st.booleans(),
    slice_values=st.sampled_from([40, 200, 2**20]),
)
def test_vote_free_routing(slice_values, **case):
    with mock.patch.object(vote_free, "_SLICE_VALUES", slice_values):
        assert_routes_alike(vote_free.route_vote_free.python_function, **case)


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    batch=sizes(1, 9),
    inputs=sizes(1, 40),
    atoms=sizes(1, 4),
    outputs=sizes(1, 5),
    output_atoms=sizes(1, 4),
    iterations=sizes(2, 4),
    leaky=st.booleans(),
    slice_votes=st.sampled_from([1, 100, 2**18]),
)
def test_fused_routing(slice_votes, **case):
    with uncompiled(), mock.patch.object(fused_routing, "_SLICE_VOTES", slice_votes):
        assert_routes_alike(fused_routing._route_padded, **case)


def test_the_compiled_fused_routing():
    with mock.patch.object(fused_routing, "_SLICE_VOTES", 100):
        traced_anew = tf.function(fused_routing._route_padded, autograph=False)
        assert_routes_alike(traced_anew, 3, 70, 2, 4, 3, iterations=4, leaky=True)


def test_a_penalty_on_the_gradient_of_routing_has_the_right_gradient():
    def input_gradient(route, u, w, bias):
        with tf.GradientTape() as tape:
            tape.watch(u)
            loss = tf.reduce_sum(route(u, w, bias, 3, False)[0] ** 3)
        return tape.gradient(loss, u)

    assert_same(
        lambda *x: input_gradient(vote_free.route_vote_free, *x),
        lambda *x: input_gradient(route_stored_votes, *x),
        [(2, 5, 2), (5, 2, 3, 2), (3, 2)],
    )


def needs_xla(function, shape):
    graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape)).graph
    return any(f.attr["_XlaMustCompile"].b for f in graph.as_graph_def().library.function)


@pytest.mark.parametrize(
    ("batch", "options", "is_fused"),
    [
        (128, {}, True),
        (None, {}, False),
        (16, {}, False),
        (1024, {}, False),
        (128, {"num_capsules": 1}, False),
        (128, {"num_atoms": 32}, True),
        (128, {"num_atoms": 128}, False),
        (128, {"routing": 1}, False),
        (128, {"implementation": "plain"}, False),
        (128, {"dtype": "mixed_bfloat16"}, False),
    ],
)
def test_which_layers_fuse_their_routing(batch, options, is_fused):
    layer = capsules.LatentCaps(**options | BLANK)
    layer.build((None, 4608, 8))
    forms = mock.patch.multiple(latent, route_fused=mock.DEFAULT, route_vote_free=mock.DEFAULT)
    route = tf.function(lambda inputs: bool(layer.route(inputs)), autograph=False)
    with xla.fusing_allowed(), forms as spies:
        route.get_concrete_function(tf.TensorSpec([batch, 4608, 8]))
    assert spies["route_fused"].called == is_fused


def test_the_training_step_fuses_and_a_users_own_graph_does_not():
    model, shape = SparseCaps(conv_channels=4, decoder_units=(4,)), [64, 28, 28, 1]
    model.build(shape)
    model.compile()
    assert needs_xla(model.learn, shape)
    assert not needs_xla(model, shape)


def test_an_eager_step_can_follow_a_compiled_one():
    images = tf.constant(np.random.default_rng(0).random((64, 28, 28, 1), "float32"))
    model = SparseCaps(conv_channels=4, decoder_units=(4,))
    model.build(images.shape)
    model.compile(keras.optimizers.SGD(0.0))
    in_graph, eager = tf.function(model.learn, autograph=False)(images), model.learn(images)
    np.testing.assert_allclose(eager[0]["loss"], in_graph[0]["loss"], rtol=1e-5)


def test_nothing_fuses_while_functions_run_eagerly():
    images = np.random.default_rng(0).random((64, 28, 28, 1), "float32")
    model = SparseCaps(conv_channels=4)
    expected = model.encode(images, batch_size=64)
    tf.config.run_functions_eagerly(True)
    try:
        with mock.patch(
            "capsules.tuned.latent.route_fused", wraps=fused_routing.route_fused
        ) as spy:
            np.testing.assert_allclose(model.encode(images, batch_size=64), expected, atol=1e-6)
    finally:
        tf.config.run_functions_eagerly(False)
    spy.assert_not_called()


def test_the_paper_size_model_learns_and_encodes_alike_in_every_fused_form():
    images = np.random.default_rng(0).random((32, 40, 40, 1), "float32")
    plain, tuned = (SparseCaps(implementation=form) for form in ("plain", "auto"))
    for model in (plain, tuned):
        model.build(images.shape)
        model.compile(keras.optimizers.SGD(1.0))
    tuned.set_weights(before := plain.get_weights())
    spy = mock.patch.object(primary, "convolve_into_phases", wraps=primary.convolve_into_phases)
    with spy as merge:
        np.testing.assert_allclose(tuned.encode(images, 32), plain.encode(images), atol=1e-5)
        for model in (plain, tuned):
            tf.function(model.learn, autograph=False)(images)
    assert merge.call_count == 2
    for start, ours, reference in zip(
        before, tuned.get_weights(), plain.get_weights(), strict=True
    ):
        update = np.linalg.norm(reference - start)
        assert np.linalg.norm(ours - reference) <= 1e-3 * update


def test_encode_fuses_full_batches_and_gives_the_plain_codes():
    images = np.random.default_rng(0).random((2 * 64 + 5, 28, 28, 1), "float32")
    plain, tuned = (SparseCaps(conv_channels=4, implementation=form) for form in ("plain", "auto"))
    expected = plain.encode(images)
    tuned.build(images.shape)
    tuned.set_weights(plain.get_weights())
    with mock.patch("capsules.tuned.latent.route_fused", wraps=fused_routing.route_fused) as spy:
        codes = tuned.encode(images, batch_size=64)
    assert [call.args[0].shape[0] for call in spy.call_args_list] == [64]
    np.testing.assert_allclose(codes, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(7, 12), (10, 5), (3, 3)])
def test_same_padding_in_both_forms(shape):
    images = np.random.default_rng(0).random((2, *shape, 3), "float32")
    plain, tuned = (
        capsules.PrimaryCaps(
            2, 3, kernel_size=(4, 5), strides=(2, 3), padding="same", implementation=form
        )
        for form in ("plain", "tuned")
    )
    expected = plain(images)
    tuned.build(images.shape)
    tuned.set_weights(plain.get_weights())
    np.testing.assert_allclose(tuned(images), expected, atol=1e-6)


def operations(graph_def):
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def largest_tensor(implementation, batch):
    model = capsules.SparseCaps(implementation=implementation)
    model.build((None, 40, 40, 1))
    model.compile("sgd")
    step = tf.function(model.learn, autograph=False).get_concrete_function(
        tf.TensorSpec([batch, 40, 40, 1])
    )
    nodes = list(operations(step.graph.as_graph_def(add_shapes=True)))
    shapes = [shape for node in nodes for shape in node.attr["_output_shapes"].list.shape]
    convolutions = sum(node.op == "Conv2D" for node in nodes)
    return max(abs(math.prod(dim.size for dim in shape.dim)) for shape in shapes), convolutions


def test_the_paper_size_step_holds_no_votes_and_convolves_by_frequency():
    votes = 128 * 4608 * 16 * 16
    assert largest_tensor("plain", 128) == (votes, 2)
    largest, convolutions = largest_tensor("auto", 128)
    assert largest < votes / 4
    assert convolutions == 0


def test_small_batches_and_huge_kernels_go_the_direct_way():
    axis = frequency.Axis(size=32, kernel=9, stride=2)
    assert frequency.product_count(axis, axis) == 382
    assert 1 < frequency.break_even_batch(axis, axis, 256, 256) < 32
    wide = frequency.Axis(size=200, kernel=9, stride=2)
    assert frequency.break_even_batch(wide, wide, 256, 256) == math.inf


@pytest.mark.parametrize("implementation", ["plain", "tuned", "auto"])
@pytest.mark.parametrize("batch", [4, None])
def test_xla_takes_the_images_as_an_argument(implementation, batch):
    """If it took them for a constant, it would compile the step again for every batch."""
    model = SparseCaps(
        conv_channels=2,
        num_prime_capsules=2,
        decoder_units=[3],
        routing=2,
        implementation=implementation,
    )
    model.build((None, 18, 18, 1))
    model.compile()
    signature = [tf.TensorSpec([batch, 18, 18, 1])]
    step = tf.function(model.train_step, jit_compile=True, input_signature=signature)
    program = step.experimental_get_compiler_ir(tf.ones([4, 18, 18, 1]))("hlo")
    (entry,) = (line for line in program.splitlines() if line.startswith("ENTRY"))
    assert "f32[4,18,18,1]" in entry
