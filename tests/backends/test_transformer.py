"""The capsule transformer, against loops that form every vote, and by its properties."""

import keras
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from keras import ops

import capsules
from capsules.transformer import frames
from tests import sample_files
from tests.backends.helpers import array, at_once, close, gradient_of_sum

TYPES, ATOMS, PARENTS, WIDTH = 2, 3, 5, 4
IMAGES, LABELS = sample_files.digits(8, classes=3)
TINY = {"conv_channels": (4, 4), "num_prime_capsules": 2, "num_blocks": 2, "canvas_size": 8}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def blocks(count=2, **options):
    """With every weight random, even those that start at 0 or 1."""
    layer = capsules.CapsuleBlocks(
        PARENTS, WIDTH, num_blocks=count, return_coupling=True, **options
    )
    layer.build((None, None, None, TYPES, ATOMS))
    rng = np.random.default_rng(0)
    layer.set_weights([rng.normal(0, 0.5, weight.shape) for weight in layer.weights])
    return layer


def children(positions=6):
    """x [A, B, P, G], a [B, P, G] and places [B, 2, G]."""
    return normal(ATOMS, 2, TYPES, positions), normal(2, TYPES, positions) ** 2, normal(2, 2, 6)


def route(layer, *inputs):
    return [array(each) for each in at_once(layer.route, *inputs)]


def by_loops(layer, u, places):
    """u maps (type, position) to a vector. Returns v, and c by child."""

    def norm(part, x):
        gain, bias = (weight[:, 0] for weight in part.get_weights())
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * gain + bias

    def mlp(part, x):
        h = part.up.numpy() @ norm(part.norm, x) + part.up_bias.numpy()[:, 0]
        gelu = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        return x + part.down.numpy() @ gelu

    def attend(part, z):
        both = np.array([part.inward.numpy() @ norm(part.norm, each) for each in z])
        heads = [
            scipy.special.softmax(q @ k.T / np.sqrt(WIDTH / 2), axis=1) @ v
            for q, k, v in both.reshape(PARENTS, 3, 2, -1).transpose(2, 1, 0, 3)
        ]
        return z + np.hstack(heads) @ part.outward.numpy().T

    x, a = dict(u), {i: np.linalg.norm(each) for i, each in u.items()}
    z, c = np.float64(layer.table.numpy().T), {}
    for block in layer.blocks:
        z, total = attend(block.attention, z), 0
        for p, g in x:
            votes = np.append(norm(block.child_norm, x[p, g]), places[g]) @ block.votes.numpy()[p]
            logits = np.zeros(PARENTS)
            for j in range(0 if layer.uniform else PARENTS):
                logits[j] = votes[j] @ block.query.numpy() @ norm(block.query_norm, z[j])
            c[p, g] = scipy.special.softmax(logits / np.sqrt(WIDTH))
            total = total + a[p, g] * c[p, g][:, None] * votes
        z = z + PARENTS * total / (sum(a.values()) + 1e-6)
        z = np.array([mlp(block.parent_mlp, each) for each in z])
        for p, g in x if block is not layer.blocks[-1] else ():
            answers = [
                norm(block.answer_norm, z[j]) @ block.answers.numpy()[p, j] for j in range(5)
            ]
            x[p, g] = mlp(block.child_mlp, x[p, g] + c[p, g] @ answers)
    s = z @ layer.outward.numpy().T
    length = np.linalg.norm(s, axis=1, keepdims=True)
    return s * length / (1 + length**2), np.array([a[i] * c[i] for i in x]) / sum(a.values())


@pytest.mark.parametrize(
    ("grid", "options"),
    [((3, 4), {}), ((1, 2), {}), ((2, 3), {"centre": False}), ((2, 3), {"uniform": True})],
    ids=str,
)
def test_the_blocks_match_loops_over_stored_votes(grid, options):
    layer, inputs = blocks(3, **options), normal(2, *grid, TYPES, ATOMS) / 3
    outputs, coupling = at_once(layer, inputs)
    cells = np.float64(list(np.ndindex(grid)))
    mass = np.linalg.norm(inputs[1], axis=3).sum(axis=2).ravel()
    if layer.centre:
        offsets = cells - np.average(cells, 0, mass)
        places = offsets / (2 * np.sqrt(np.average(offsets**2, 0, mass) + 1 / 12))
    else:
        places = (2 * cells + 1) / grid - 1
    flat = np.float64(inputs[1]).reshape(-1, TYPES, ATOMS)
    u = {(p, g): flat[g, p] for p, g in np.ndindex(TYPES, len(cells))}
    v, c = by_loops(layer, u, places)  # The other image in the batch plays no part.
    close(outputs[1], v, atol=1e-4)
    close(coupling[1], c, atol=1e-5)


def test_order_duplicates_and_absent_children_change_nothing():
    layer, (x, a, places) = blocks(), children()
    a[:, :, 0] = 0
    v, c = route(layer, x, a, places)
    close(c.sum(axis=2), np.ones_like(a), 1e-5)
    for order in ([4, 2, 0, 5, 1, 3], [*range(6)] * 2):
        close(route(layer, x[..., order], a[..., order], places[..., order])[0], v, atol=1e-5)
    x[0, ..., 0] += 5
    close(route(layer, x, a, places)[0], v, atol=1e-5)


def test_reordering_the_parents_reorders_the_outputs():
    layer, order = blocks(), [3, 0, 4, 2, 1]
    v, c = route(layer, *children())
    for weight in layer.weights:
        if weight.name in ("table", "W", "U"):
            weight.assign(weight.numpy()[:, order])
    moved_v, moved_c = route(layer, *children())
    close(moved_v, v[:, order], atol=1e-5)
    close(moved_c, c[:, :, order], atol=1e-5)


@pytest.mark.parametrize("count", [1, 2])
def test_a_child_hears_of_the_others_from_the_second_block_on(count):
    layer, (x, a, places) = blocks(count), children()
    before = route(layer, x, a, places)[1]
    x[0, ..., 1:] += 3
    change = np.abs(route(layer, x, a, places)[1] - before)[..., 0].max()
    assert change < 1e-6 if count == 1 else change > 1e-3


def test_an_empty_grid_has_finite_gradients():
    layer = blocks()
    empty = np.zeros((1, 2, 2, TYPES, ATOMS), "float32")
    gradient = at_once(lambda x: gradient_of_sum(lambda u: layer(u)[0], x), empty)
    assert np.isfinite(array(gradient)).all()


def test_a_canvas_is_stretched_over_its_frame():
    canvas, frame = normal(1, 4, 4, 2), np.float32([[[3.2, 6], [2.5, 4.1]]])
    drawn = frames.stretched(ops.array(canvas), ops.array(frame), (7, 12))
    edge, length = frame[0, 0] - frame[0, 1], 2 * frame[0, 1]
    places = ((np.indices((7, 12)).T - edge) / length * 4 - 0.5).T
    for channel in range(2):
        read = scipy.ndimage.map_coordinates(
            canvas[0, ..., channel], places, order=1, mode="nearest"
        )
        close(drawn[0, ..., channel], read, atol=1e-5)


def test_one_model_reads_a_digit_anywhere_on_a_page_of_any_size(tmp_path):
    keras.utils.set_random_seed(0)
    model, images = capsules.TransformerCaps(**TINY), np.pad(IMAGES, [(0,), (16,), (16,)])
    stream = (images for _ in range(8))
    losses = model.fit(stream, epochs=8, steps_per_epoch=1, shuffle=False, verbose=0).history[
        "loss"
    ]
    assert len(losses) == model.optimizer.iterations.numpy() == 8
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras")
    names, margins = ["latent", "pose", "reconstruction"], [(0, 0), (8, 3), (24, 18)]
    here, there = (model.activations(each, names) for each in (images, np.pad(images, margins)))
    assert np.abs(here["latent"][0] - here["latent"][1]).max() > 0.01
    close(there["latent"], here["latent"], atol=1e-4)
    close(there["pose"], here["pose"] + [8, 24, 0, 0], atol=1e-3)
    close(there["reconstruction"][:, 8:-3, 24:-18], here["reconstruction"], atol=1e-3)
    for pages, expected in ((images, here), (np.pad(images, margins), there)):
        close(model.predict(pages, verbose=0)["latent"], expected["latent"], atol=1e-5)
    grid = array(model.stem(np.float32(images[..., None] / 255)))
    middles = list(map(scipy.ndimage.center_of_mass, np.linalg.norm(grid, axis=4).sum(axis=3)))
    close(here["pose"][:, :2], 4 * np.array(middles), atol=1e-3)

    large = capsules.TransformerCaps(**TINY)
    large.build((None, 224, 300, 1))
    assert large.count_params() == model.count_params()


def test_the_pooling_control_is_a_linear_map_of_the_mean_capsule():
    model = capsules.TransformerCaps(**TINY, routing_type="pooling", mask_type="none")
    codes = model.encode(IMAGES)
    kernel, bias = model.latent_caps.get_weights()
    u = array(model.stem(np.float32(IMAGES[..., None] / 255)))
    s = (u.mean(axis=(1, 2)).reshape(8, -1) @ kernel + bias).reshape(codes.shape)
    length = np.linalg.norm(s, axis=2, keepdims=True)
    close(codes, s * length / (1 + length**2), atol=1e-6)
    with pytest.raises(ValueError, match="mask_type=none"):
        capsules.TransformerCaps(routing_type="pooling")
