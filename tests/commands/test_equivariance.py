"""The measures of equivariance, on codes whose answer is known and through `visualize`."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import scipy.stats

import data
from experiments.families.sparse import equivariance
from experiments.probing import plots
from experiments.probing.equivariance import Change
from experiments.reporting.gallery import subject_of
from experiments.runs.choices import ImageChoice
from experiments.runs.run import Run
from tests import sample_files
from tests.running import command

COUNT = 200
DIGITS = sample_files.digits(COUNT)[0]
# Degrees, shear, row scale and column scale, as distances from the digit itself.
POSES = np.array([[-10.0, 0, 0, 0], [10, 0, 0, 0]])


def render(poses, digits=DIGITS):
    degrees, shear, rows, columns = np.broadcast_to(poses, (len(digits), 4)).T
    return data.warp(digits, data.AffineTransforms(degrees, shear, 1 + rows, 1 + columns, 0, 0))


def written_in(bases, capsule=None):
    """A lossless code: each digit's pose, in its basis [N, 4, 4], in its capsule of two."""
    mask = np.eye(2)[np.zeros(COUNT, int) if capsule is None else capsule]
    poses = np.einsum("nij,tj->tni", bases, POSES)
    idle = 50 * np.random.default_rng(1).normal(size=(2, COUNT, 2, 4))
    latent = np.where(mask[..., None], poses[:, :, None], idle)

    def decode(codes):
        return render(np.einsum("nij,ni->nj", bases, codes.sum(axis=1)))

    return Change(np.stack([render(pose) for pose in POSES]), latent, mask, decode)


def test_a_code_that_is_equivariant_by_construction_scores_one():
    capsule = np.arange(COUNT) % 2
    bases = scipy.stats.ortho_group.rvs(4, size=2, random_state=0)[capsule]
    change = written_in(bases, capsule)
    assert (change.consistency(), change.drawn_share()) == pytest.approx((1, 1), abs=1e-4)


def test_a_code_with_the_same_information_but_no_common_direction_scores_nothing():
    signs = np.where(np.arange(COUNT) % 2, 1, -1)[:, None, None]
    orders = np.stack([np.roll(np.eye(4), n // 2 % 4, axis=0) for n in range(COUNT)])
    # The moves cancel, so the others' mean points against each digit's own, and is very short.
    assert abs(written_in(signs * orders).drawn_share()) < 0.02
    turned = written_in(scipy.stats.ortho_group.rvs(4, size=COUNT, random_state=0))
    assert abs(turned.consistency()) < 0.1 and turned.drawn_share() < 0.02
    # Yet it holds the whole change.
    np.testing.assert_allclose(
        turned.decode(turned.mask[..., None] * turned.latent[1]), turned.images[1], atol=0.005
    )


def test_a_code_that_ignores_the_change_scores_zero():
    change = written_in(np.zeros((COUNT, 4, 4)))
    assert (change.consistency(), change.drawn_share()) == (0, 0)


def test_visualize_measures_a_run_and_says_which_images_each_figure_counts(run, monkeypatch):
    save, titles = plots.save, {}

    def noting(figure, folder, name):
        titles[name] = " ".join(f"{figure.get_suptitle()} {figure.axes[0].get_title()}".split())
        save(figure, folder, name)

    monkeypatch.setattr(plots, "save", noting)
    command("visualize", "--examples=12")
    which = "12 held-out images of mnist_sample"
    for name in ("classes_by_capsule", "ranked_support", "atom_sweeps"):
        assert f"{which}, centred" in titles[f"{name}.png"]
    assert f"{which}, shifted by up to 6 pixels" in titles["classes_by_capsule_shifted.png"]
    assert "training batches, shifted by up to 6 pixels" in titles["lifetime_sparsity.png"]
    assert "moved_codes.png" in titles

    # The same, one digit and one capsule at a time, for a shift that needs no resampling.
    model = keras.models.load_model(run / "model.keras")
    digits = data.load("mnist_sample").test.read(np.random.default_rng(0).permutation(2000)[:12])
    images = [np.pad(digits, [(0, 0), (6, 6), (6 + x, 6 - x), (0, 0)]) for x in (-1, 1)]
    before, after = (model.predict(each, verbose=0) for each in images)
    moves, cosines, missed = after["latent"] - before["latent"], [], 0
    for n, mask in enumerate(before["mask"]):
        usual = np.zeros((16, 16))
        for j in range(16):
            if (weights := np.delete(before["mask"][:, j], n) ** 2).any():
                usual[j] = np.average(np.delete(moves[:, j], n, axis=0), 0, weights)
        own, usual = mask[:, None] * moves[n], mask[:, None] * usual
        cosines.append(1 - scipy.spatial.distance.cosine(own.ravel(), usual.ravel()))
        (moved,) = model.decode([mask[:, None] * before["latent"][n] + usual])
        missed += np.sum((images[1][n] - images[0][n] - moved + before["reconstruction"][n]) ** 2)
    found = json.loads(Path(run, "figures/equivariance.json").read_text())["sparse"]["equivariance"]
    assert list(found) == ["codes", "untrained", "pixels"]
    expected = np.mean(cosines), 1 - missed / np.sum((images[1] - images[0]) ** 2)
    ours = tuple(found["codes"][kind]["column_shift"] for kind in ("consistency", "drawn"))
    assert ours == pytest.approx(expected, abs=2e-4)


def test_a_set_with_fewer_digits_than_the_figure_shows_is_measured(run):
    measured = equivariance.measure(subject_of(Run.open(str(run)), ImageChoice(), 2), "figures")
    assert measured["images"].startswith("2 ") and Path("figures/moved_codes.png").exists()
