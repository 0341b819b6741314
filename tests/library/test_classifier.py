"""`CodeClassifier`, against scikit-learn's kernel ridge and against known probabilities."""

import doctest

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge

import capsules
from capsules import CodeClassifier


def blobs(count, seed, classes=4, apart=2.0):
    """Codes, labels and the true probabilities, of unit Gaussians at the ends of the axes."""
    generator = np.random.default_rng(seed)
    labels, centres = np.arange(count) % classes, apart * np.eye(classes, 6)
    codes = centres[labels] + generator.normal(size=(count, 6))
    return codes, labels, softmax(codes @ centres.T, axis=1)


def centred_logs(probabilities):
    logs = np.log(probabilities)
    return logs - logs.mean(axis=1, keepdims=True)


def test_it_is_kernel_ridge_and_really_leaves_each_image_out():
    (codes, labels, _), (others, _, _) = blobs(30, 0), blobs(9, 1)
    classifier, left_out = CodeClassifier.fit(codes, labels)
    ridge = KernelRidge(classifier.ridge, kernel="rbf", gamma=classifier.gamma)
    targets = np.eye(4)[labels] - 1 / 4
    expected = ridge.fit(codes, targets).predict(others)
    ours = centred_logs(classifier.probabilities(others))
    factor = np.linalg.norm(ours) / np.linalg.norm(expected)
    np.testing.assert_allclose(ours, factor * expected, atol=1e-4)
    refitted = [
        ridge.fit(np.delete(codes, i, 0), np.delete(targets, i, 0)).predict(codes[[i]])[0]
        for i in range(30)
    ]
    np.testing.assert_allclose(left_out, softmax(factor * np.array(refitted), 1), atol=1e-5)


@pytest.mark.parametrize("anchors", [3000, 60])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_its_confidences_are_near_the_true_probabilities(anchors, scale):
    (codes, labels, _), (others, other_labels, truth) = blobs(400, 0), blobs(4000, 1)
    classifier, left_out = CodeClassifier.fit(scale * codes, labels, anchors)
    probabilities = classifier.probabilities(scale * others)
    accuracy, best = (np.mean(p.argmax(axis=1) == other_labels) for p in (probabilities, truth))
    assert accuracy > best - 0.02 and len(classifier.anchors) == min(anchors, 400)
    assert np.abs(probabilities - truth).mean() < 0.04
    assert np.mean(left_out.argmax(axis=1) == labels) == pytest.approx(accuracy, abs=0.05)


def test_it_chooses_a_narrow_kernel_where_the_classes_need_one():
    generator = np.random.default_rng(0)
    codes = generator.uniform(0, 3, (900, 2))
    chequers = codes.astype(int).sum(axis=1) % 2
    classifier, _ = CodeClassifier.fit(codes[:500], chequers[:500])
    assert np.mean(classifier.probabilities(codes[500:]).argmax(axis=1) == chequers[500:]) > 0.9


def test_a_few_right_answers_give_no_certainty_and_a_stranger_gets_none():
    codes, labels, _ = blobs(6, 0, classes=2, apart=50)
    classifier, left_out = CodeClassifier.fit(codes, labels)
    assert left_out.max(axis=1).mean() == pytest.approx(7 / 8, abs=0.02)  # The rule of succession.
    np.testing.assert_allclose(classifier.probabilities(np.full((1, 6), 1e4)), 0.5)


@pytest.mark.parametrize("labels", [["a", "b", "c"], ["a", "b", "c", "a", "b"]])
def test_the_only_image_of_a_class_is_learned_and_not_tested(labels):
    codes = np.eye(3)[np.arange(len(labels)) % 3] + blobs(len(labels), 0)[0][:, :3] / 20
    classifier, left_out = CodeClassifier.fit(codes, np.array(labels, object))
    assert list(classifier.classes[classifier.probabilities(codes).argmax(axis=1)]) == labels
    assert list(np.isnan(left_out[:, 0])) == [labels.count(label) == 1 for label in labels]


def test_it_is_saved_as_plain_arrays(tmp_path):
    codes, labels, _ = blobs(20, 0)
    classifier, _ = CodeClassifier.fit(codes.reshape(20, 2, 3), [f"é{n}" for n in labels])
    classifier.save(tmp_path / "saved")
    assert all(array.dtype != object for array in np.load(tmp_path / "saved").values())
    loaded = CodeClassifier.load(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.probabilities(codes), classifier.probabilities(codes))
    assert list(loaded.classes) == ["é0", "é1", "é2", "é3"]
    assert doctest.testmod(capsules.classifier) == (0, 3)


def test_bad_input_is_named():
    codes, labels, _ = blobs(8, 0)
    with pytest.raises(ValueError, match="one label for each of the 8"):
        CodeClassifier.fit(codes, labels[:7])
    with pytest.raises(ValueError, match="two classes"):
        CodeClassifier.fit(codes, [1] * 8)
    with pytest.raises(ValueError, match="finite"):
        CodeClassifier.fit(codes * np.nan, labels)
    with pytest.raises(ValueError, match="must have 6 numbers"):
        CodeClassifier.fit(codes, labels).classifier.probabilities(codes[:, :5])
