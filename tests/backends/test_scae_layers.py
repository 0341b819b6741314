"""The layers of the stacked capsule autoencoder, against float64 loops and by their properties."""

import keras
import numpy as np
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.signal
import scipy.stats
from keras import ops
from scipy.special import expit, logit, softmax

from capsules import scae
from capsules.scae import pixels, sparsity, wholes
from capsules.scae.transforms import transform
from tests.backends.helpers import array, at_once, close, compiled

IDENTITY = np.float32([1, 0, 0, 0, 1, 0])
FLOOR = -scipy.stats.norm.logpdf(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, "float32")


def matrix(r, similarity=False):
    """A(r), as a translation, a shear, a stretch and a turn."""
    (sx, sy), angle, (h, tx, ty) = expit(r[:2]) + 0.01, 2 * np.pi * r[2], np.tanh(5 * r[3:])
    sy, h = (sx, 0) if similarity else (sy, h)
    turn = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    linear = np.array([[1, h], [0, 1]]) @ np.diag([sx, sy]) @ turn
    return np.block([[linear, np.array([[tx], [ty]])], [0, 0, 1]])


def completed(pose):
    return np.vstack([np.reshape(pose, (2, 3)), [0, 0, 1]])


def poses_of(raw):
    return np.apply_along_axis(lambda r: matrix(r)[:2].ravel(), -1, raw).astype("float32")


def randomized(layer, shape, spread=0.5):
    """With every weight random, even those that start at 0 or 1."""
    layer.build(shape)
    rng = np.random.default_rng(0)
    layer.set_weights([rng.normal(0, spread, weight.shape) for weight in layer.weights])
    return layer


def dense(layer, x):
    return x @ layer.kernel.numpy().astype(float) + layer.bias.numpy()


def own(layer, k, x):
    return x @ layer.kernel.numpy()[k] + (0 if layer.bias is None else layer.bias.numpy()[k, 0])


def test_the_transform():
    r = np.float32([0.5, -0.5, 0.1, 0.1, 0.05, -0.1])
    close(transform(r).poses(), [0.6169, -0.2269, 0.2449, 0.2278, 0.3135, -0.4621], atol=5e-5)
    raw = normal(20, 6) / 2
    a, similar = transform(raw), transform(raw, similarity=True)
    close(a.poses(), poses_of(raw), atol=1e-5)
    close(similar.poses(), [matrix(r, True)[:2].ravel() for r in raw], atol=1e-5)
    close(a.xx * a.yy - a.xy * a.yx, np.prod(expit(raw[:, :2]) + 0.01, axis=1), 1e-5)
    close((a.inverse() @ a).poses(), np.tile(IDENTITY, (20, 1)), atol=1e-5)


def test_each_part_pools_by_its_own_map():
    layer = randomized(scae.PartCaps(3, 2, channels=[4], strides=[2]), (None, 7, 9, 2), 0.2)
    image, noise = uniform(7, 9, 2), normal(1, 3)
    poses, presences, features = at_once(lambda x, n: layer(x, noise=n), image[None], noise)
    kernel, bias = layer.convs[0].get_weights()
    maps = [scipy.signal.correlate(image, kernel[..., f], "valid")[::2, ::2] for f in range(4)]
    f = np.maximum(np.reshape(maps, (4, 12)).T + bias, 0) + layer.place_bias.numpy()
    for m in range(3):  # In the authors' order: the 1×1 convolution, and then the pooling.
        values = softmax(dense(layer.attention, f)[:, m]) @ own(layer.read_out, m, f)
        close(poses[0, m], poses_of(values[:6]), atol=1e-5)
        close(features[0, m], values[6:8], atol=1e-5)
        close(presences[0, m], expit(values[8] + noise[0, m]), atol=1e-6)


def drawing(template, pose, side):
    """One part's μ, without its colour."""
    layer = scae.Templates((side, side, 1))
    layer.build([(None, 1, 6), (None, 1), (None, 1, 2)])
    layer.logits.assign(logit(np.clip(template, 1e-12, 1 - 1e-12))[None])
    parts = np.float32([[pose]]), np.ones((1, 1), "float32"), np.zeros((1, 1, 2), "float32")
    places = pixels.places(side, side, "float32")
    means, _ = at_once(lambda *parts: layer.components(parts, *places), *parts)
    return 2 * array(means).reshape(side, side)  # No features give the colour ½.


def test_a_pose_maps_the_template_to_the_image():
    template, dot = uniform(11, 11).astype(float), np.pad([[1.0]], 5)
    close(drawing(template, IDENTITY, 11), template, atol=1e-5)
    moved = drawing(dot, [0.51, 0, 0.5, 0, 0.51, 0], 40)
    close(scipy.ndimage.center_of_mass(moved), (19.5, 29.25), atol=0.03)
    assert np.mean(drawing(np.ones((11, 11)), poses_of(np.zeros(6)), 40) > 0) == 0.36


def templates_and_parts(shape=(6, 7, 2), batch=2, **options):
    layer = scae.Templates(shape, 4, **options)
    parts = [poses_of(normal(batch, 3, 6) / 5), uniform(batch, 3), normal(batch, 3, 2)]
    return randomized(layer, [(None, *each.shape[1:]) for each in parts]), parts


def excess(layer, parts, images):
    return array(at_once(lambda y, *p: layer.excess(p, pixels.every_pixel(y)), images, *parts))


def components_by_loops(layer, poses, presences, features):
    """Yields each pixel's row, column, means [M + 1, C] and weights, with the background last."""
    height, width, channels = layer.image_shape
    colours = expit(dense(layer.colour, np.maximum(dense(layer.colour_hidden, features), 0)))
    shades, alphas = expit(layer.gain * layer.logits.numpy()), layer.gain * layer.alphas.numpy()
    for row, column in np.ndindex(height, width):
        p, means, weights = [2 * column / (width - 1) - 1, 2 * row / (height - 1) - 1, 1], [], []
        for m, pose in enumerate(poses):
            index = (np.linalg.solve(completed(pose), p)[1::-1, None] + 1) * (layer.size - 1) / 2
            shade, alpha = (
                scipy.ndimage.map_coordinates(each[m], index, float, 1, "grid-constant")[0]
                for each in (shades, alphas)
            )
            means.append(shade * colours[m])
            weights.append(presences[m] * np.exp(alpha))
        means.append(np.full(channels, expit(layer.ground.numpy())))
        weights.append(np.exp(np.logaddexp(0, layer.ground_alpha.numpy())))
        yield row, column, np.array(means), np.array(weights)


@pytest.mark.parametrize("implementation", ["plain", "auto"])
def test_the_image_likelihood_and_the_picture(implementation):
    layer, parts = templates_and_parts(implementation=implementation, gain=4)
    images = uniform(2, 6, 7, 2)
    owners, pictures = map(array, at_once(lambda *parts: layer.heaviest(parts), *parts))
    expected = np.zeros(2)
    for b in range(2):
        for row, column, means, w in components_by_loops(layer, *(each[b] for each in parts)):
            density = w @ scipy.stats.norm.pdf(images[b, row, column], means) / w.sum()
            expected[b] += np.log(density).sum()
            assert owners[b, row, column] % 4 == w.argmax()
            close(pictures[b, row, column], means[w.argmax()], atol=1e-5)
    close(excess(layer, parts, images), -expected - 6 * 7 * 2 * FLOOR, 1e-5)
    assert set(owners.ravel()) == {-1, 0, 1, 2}
    assert pytest.approx(1470.3, abs=0.05) == 1600 * FLOOR


def test_a_pixels_density_integrates_to_one():
    layer, parts = templates_and_parts((1, 1, 1), batch=1)
    y = np.linspace(-7, 8, 301, dtype="float32")
    found = excess(layer, [each.repeat(len(y), 0) for each in parts], y[:, None, None, None])
    close(scipy.integrate.trapezoid(np.exp(-found - FLOOR), y), 1, 1e-5)


def test_an_absent_part_draws_nothing():
    layer, (poses, presences, features) = templates_and_parts()
    images, moved = uniform(2, 6, 7, 2), poses.copy()
    moved[:, 0] = IDENTITY

    def change():
        return np.subtract(
            *(excess(layer, [x, presences, features], images) for x in (poses, moved))
        )

    assert np.abs(change()).min() > 1e-3
    presences[:, 0] = 0
    assert not change().any()


@pytest.mark.parametrize("kind", ["ink", "paper", "blank"])
def test_samples_of_pixels_average_to_the_whole(kind):
    layer, parts = templates_and_parts((14, 16, 2), batch=1)
    image = np.zeros((1, 14, 16, 2), "float32")
    image[:, 2:4, 3:5] = kind != "blank"
    image = 1 - image if kind == "paper" else image
    offsets = (np.arange(1000, dtype="float32")[:, None] + 0.5) / 1000

    def estimate(images, offsets, *parts):
        chosen = pixels.sampled_pixels(images, 20, offsets)
        return layer.excess(parts, chosen), chosen

    many = [each.repeat(1000, 0) for each in (image, *parts)]
    estimates, chosen = at_once(estimate, many[0], offsets, *many[1:])
    close(array(estimates).mean(), excess(layer, parts, image)[0], 2e-3)
    assert array(estimates).std() > 0
    is_near = (array(chosen.x) < 2 * 6.5 / 15 - 1) & (array(chosen.y) < 2 * 5.5 / 13 - 1)
    near = is_near[array(chosen.weights) > 0].mean()
    assert near == pytest.approx(42 / 224, abs=0.01) if kind == "blank" else near > 0.55


def set_transformer(**options):
    layer = scae.SetTransformer(3, 6, width=4, num_blocks=2, **options)
    return randomized(layer, [(None, 5, 7), (None, 5)])


def summed_up(layer, tokens, presences):
    return array(at_once(lambda *inputs: layer(list(inputs)), tokens, presences))


@pytest.mark.parametrize(
    ("mask", "d"),
    [
        ("hard", [0.2, 0.9, 0.5, 0.89, 0]),
        ("hard", [1, 0, 1, 0.99, 1]),
        ("soft", [0.2, 1, 0.5, 0, 1]),
    ],
)
def test_the_set_transformer(mask, d):
    layer, d, tokens = set_transformer(num_heads=2, presence_mask=mask), np.array(d), normal(5, 7)

    def attend(part, askers, members):
        maps = dense(part.query, askers), dense(part.key, members), dense(part.value, members)
        heads = []
        for q, k, v in zip(*(np.hsplit(each, 2) for each in maps), strict=True):
            root = np.sqrt(k.shape[1])
            hard = softmax((q @ k.T - 1e32 * (1 - d)) / root, axis=1)
            soft = d * np.exp(q @ k.T / root)
            heads.append((hard if mask == "hard" else soft / soft.sum(1, keepdims=True)) @ v)
        return dense(part.join, np.hstack(heads))

    def norm(part, x):
        x = x - x.mean(1, keepdims=True)
        return x / np.sqrt(x.var(1, keepdims=True) + 1e-5) * part.gamma.numpy() + part.beta.numpy()

    h = dense(layer.embed, tokens)
    for block in layer.blocks:
        y = norm(block.norms[0], d[:, None] * (h + attend(block.attention, h, h)))
        h = norm(block.norms[1], y + dense(block.down, np.maximum(dense(block.up, y), 0)))
    expected = attend(layer.pool, layer.queries.numpy(), dense(layer.widen, h))
    order = [3, 0, 4, 2, 1]
    found = summed_up(layer, np.stack([tokens, tokens[order]]), np.float32([d, d[order]]))
    close(found, [expected, expected], atol=2e-5)


def test_the_hard_mask_sees_only_the_most_present_part():
    tokens = normal(1, 5, 7).repeat(3, 0)
    tokens[1, [0, 2, 3, 4]] += 1
    tokens[2, 1] += 1
    found = summed_up(set_transformer(), tokens, np.float32([[0.2, 0.9, 0.5, 0.89, 0]] * 3))
    close(found[:2], np.broadcast_to(found[0, 0], (2, 3, 6)), atol=1e-6)
    assert np.abs(found[2] - found[0]).max() > 1e-3


@pytest.mark.parametrize("similarity", [False, True])
def test_the_votes_and_the_likelihood_of_the_parts(similarity):
    layer = scae.ObjectCaps(4, hidden_units=5, num_features=3, similarity=similarity)
    layer, summaries, noise = randomized(layer, (None, 2, 7), 0.2), normal(1, 2, 7), normal(1, 2, 5)
    x = poses_of(normal(1, 4, 6) / 9)
    found = at_once(lambda s, n: layer(s, noise=n), summaries, noise)
    fits, posterior = at_once(lambda x: scae.explain_parts(found, x), x)
    e = np.zeros((2, 4))
    for k in range(2):  # With its own weights alone.
        features = own(
            layer.features, k, np.maximum(own(layer.first_hidden, k, summaries[0, k]), 0)
        )
        hidden = np.maximum(own(layer.second_hidden, k, np.append(features, [1])), 0)
        deltas = own(layer.deform, k, hidden).reshape(6, 4)
        pose, logits, scales = np.split(own(layer.describe, k, hidden), [6, 11])
        a, pose = expit(logits + noise[0, k]), matrix(pose, similarity)
        close(found["poses"][0, k], pose[:2].ravel(), atol=1e-5)
        close(found["deformations"][0, k], np.sum(deltas**2) / 2, 1e-5)
        for m in range(4):
            relation = matrix(layer.relations.numpy()[k, :, m] + deltas[:, m], similarity)
            vote, scale = (pose @ relation)[:2].ravel(), np.logaddexp(0, scales[m] + 0.5) + 0.01
            close(found["votes"][0, k, :, m], vote, atol=1e-5)
            e[k, m] = a[0] * a[1 + m] * scipy.stats.norm.pdf(x[0, m], vote, scale).prod()
    close(fits[0], np.log(e.sum(0) + 1e-4), 1e-5)
    close(posterior[0], e / (e.sum(0) + 1e-4), 1e-4)


def test_votes_move_with_their_object_and_belong_to_it():
    layer, summaries = randomized(scae.ObjectCaps(4), (None, 2, 7), 0.05), normal(1, 2, 7)
    before = keras.tree.map_structure(array, at_once(layer, summaries))
    bias = layer.describe.bias.numpy()
    bias[1, 0, :6] += normal(6) / 5
    layer.describe.bias.assign(bias)
    after = keras.tree.map_structure(array, at_once(layer, summaries))
    g = completed(after["poses"][0, 1]) @ np.linalg.inv(completed(before["poses"][0, 1]))
    moved = [(g @ completed(vote))[:2].ravel() for vote in before["votes"][0, 1].T]
    close(after["votes"][0, 1].T, moved, atol=1e-5)
    close(after["votes"][0, 0], before["votes"][0, 0], 0)
    assert np.abs(g - np.eye(3)).max() > 0.1


def test_an_exact_vote_and_a_part_that_no_vote_is_near():
    votes = np.tile(IDENTITY[:, None], (1, 1, 1, 2))
    objects = {
        "votes": votes,
        "scales": np.full((1, 1, 2), 0.01),
        "log_presences": 0 * votes[:, :, 0],
    }
    objects = {name: ops.array(value, "float32") for name, value in objects.items()}
    fits, posterior = scae.explain_parts(objects, ops.array(np.float32([[IDENTITY, -IDENTITY]])))
    close(fits, [[22.117, -9.210]], atol=5e-4)
    close(posterior, [[[1, 0]]], 1e-6)


def test_the_sparsity_terms():
    p, one_each = uniform(6, 4), np.eye(4, dtype="float32")
    close(sparsity.prior_within(p, 1.5), (p.sum(1) - 1.5) ** 2, 1e-5)
    close(sparsity.prior_between(p, 3, batch=6), [np.mean((p.sum(0) - 2) ** 2)] * 6, 1e-5)
    close(sparsity.prior_between(p, 3), array(sparsity.prior_between(p, 3, 1)) * 128**2, 1e-5)
    close(sparsity.posterior_within(p), scipy.stats.entropy(p, axis=1), 1e-5)
    close(sparsity.posterior_between(p), [scipy.stats.entropy(p.sum(0))] * 6, 1e-5)
    close(sparsity.posterior_within(one_each), np.zeros(4), atol=1e-6)
    close(sparsity.posterior_between(one_each), np.full(4, np.log(4)), 1e-6)


@pytest.mark.parametrize("ways", [0, 2])
def test_how_well_each_whole_fits(ways):
    inputs = [
        normal(2, 3, 7),
        poses_of(normal(2, 4, 6) / 5),
        uniform(2, 4) * np.float32([0, 1, 1, 1]),
    ]
    layer = scae.WholeCaps(hidden_units=5, num_deformations=ways)
    layer = randomized(layer, [each.shape for each in inputs], 0.2)
    found, (summaries, x, d) = at_once(lambda *inputs: layer(list(inputs)), *inputs), inputs
    scales, logits = array(layer.scales).reshape(2, 3, 4), np.zeros((2, 3))
    for b, k in np.ndindex(2, 3):
        values = own(layer.describe, k, np.maximum(own(layer.hidden, k, summaries[b, k]), 0))
        fit, logits[b, k] = 0, 3 * values[6]
        for m in range(4):
            relation = matrix(layer.relations.numpy()[k, :, m])
            for r, amount in enumerate(values[7:]):
                relation[:2] += (
                    amount * 3 * layer.ways.numpy().reshape(3, -1, 2, 3, 4)[k, r, ..., m]
                )
            vote = (matrix(values[:6]) @ relation)[:2]
            fit += (
                d[b, m] * scipy.stats.t.logpdf(x[b, m].reshape(2, 3), 2, vote, scales[..., m]).sum()
            )
        close(found["fits"][b, k], fit, 1e-4)
        close(found["poses"][b, k], poses_of(values[:6]), atol=1e-5)
    close(ops.exp(found["log_presences"]), softmax(logits, axis=1), 1e-5)


def test_balancing_takes_away_a_capsules_head_start():
    logits = 3 * np.eye(4, dtype="float32").repeat(2, 0)
    close(wholes.balanced(logits), softmax(logits, axis=1), 1e-5)
    ahead = logits + np.float32([4, 0, 0, 0])
    shares = array(wholes.balanced(ahead))
    assert set(ahead.argmax(1)) == {0} and list(shares.argmax(1)) == list(logits.argmax(1))
    close(shares.sum(1), np.ones(8), 1e-6)


PARTS = [poses_of(normal(3, 4, 6) / 5), uniform(3, 4), normal(3, 4, 2)]
LAYERS = {
    "PartCaps": ({"num_parts": 2, "channels": [3], "strides": [2]}, uniform(3, 7, 6, 2) / 9),
    "Templates": ({"image_shape": (5, 4, 3), "size": 3, "gain": 2}, PARTS),
    "SetTransformer": (
        {"output_width": 4, "num_blocks": 1, "presence_mask": "soft"},
        PARTS[2:0:-1],
    ),
    "ObjectCaps": ({"num_votes": 2, "hidden_units": 3, "similarity": True}, normal(3, 2, 5)),
    "WholeCaps": ({"hidden_units": 3, "num_deformations": 2}, [normal(3, 2, 5), *PARTS[:2]]),
}


@pytest.mark.parametrize("name", sorted(set(scae.__all__) - {"StackedCaps", "explain_parts"}))
def test_config_unknown_batch_and_mixed_precision(name):
    arguments, inputs = LAYERS[name]
    layer = getattr(scae, name)(**arguments)
    twin = type(layer).from_config(layer.get_config() | {"dtype": "mixed_bfloat16"})
    for each in (layer, twin):
        each.build([x.shape for x in inputs] if isinstance(inputs, list) else inputs.shape)
    twin.set_weights(layer.get_weights())
    found, expected = (keras.tree.flatten(compiled(each, inputs)(inputs)) for each in (twin, layer))
    for ours, theirs in zip(found, expected, strict=True):  # Only convolutions lose precision.
        close(ours, theirs, 1e-6, atol=0.02 if name == "PartCaps" else 1e-6)
