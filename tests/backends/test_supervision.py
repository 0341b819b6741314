"""Several labels, class weights, accuracy and metrics, against NumPy and scikit-learn."""

import keras
import numpy as np
import pytest
import scipy.special
import sklearn.metrics

import capsules
from tests import sample_files
from tests.backends.helpers import BACKEND, close

IMAGES, LABELS = sample_files.digits(12, classes=3)
ROWS = np.float32([*np.eye(3), *(1 - np.eye(3)), [0, 0, 0], [1, 1, 1], *np.eye(3), [0, 1, 1]])
_BY_LABEL = {"num_latent_capsules": 3, "unsupervised": False, "mask_type": "label"}
_SMALL = {"num_prime_capsules": 1, "decoder_units": (4,)}
MODELS = {
    "ConvNet": {"conv_channels": 2, "hidden_units": 4, "num_classes": 3},
    "SparseCaps": _BY_LABEL | _SMALL | {"conv_channels": 2, "routing": 1},
    "TransformerCaps": _BY_LABEL | _SMALL | {"conv_channels": (2, 2), "num_blocks": 1},
    "EfficientCapsNet": {"conv_channels": (2, 2, 2, 8), "decoder_units": (4,), "num_classes": 3},
    "GroupCapsNet": {"capsule_types": (), "conv_channels": (4,), "num_classes": 3},
    "MatrixCapsNet": {
        **{"conv_channels": 2, "num_prime_capsules": 1, "capsule_types": (1,)},
        **{"routing": 1, "num_classes": 3},
    },
}


def frozen(name="ConvNet", **options):
    keras.utils.set_random_seed(0)
    model = getattr(capsules, name)(**MODELS[name])
    model.compile(keras.optimizers.SGD(0.0), **options)
    return model


def scores_of(model):
    scores = model.activations(IMAGES, ["scores"])["scores"]
    return scipy.special.softmax(scores, axis=1) if model.scores_are_logits else scores


def share_right(scores, rows):
    return np.mean(
        [
            row[np.argsort(-each)[: int(row.sum())]].all() if row.any() else each.max() < 0.5
            for each, row in zip(scores, rows, strict=True)
        ]
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_classifier_takes_several_labels_and_logs_its_accuracy(name):
    model = frozen(name)
    stop = keras.callbacks.EarlyStopping("val_accuracy")
    options = {"validation_data": (IMAGES, ROWS), "callbacks": [stop], "verbose": 0}
    logs = model.fit(IMAGES, ROWS, epochs=20, **options).history
    assert list(logs) == ["accuracy", "loss", "val_accuracy", "val_loss"] and len(logs["loss"]) < 20
    assert stop.monitor_op(1, 0), "More is better."
    assert logs["val_accuracy"][-1] == pytest.approx(share_right(scores_of(model), ROWS))


def test_each_label_has_its_margin_and_its_capsule_in_the_drawing():
    model = frozen("SparseCaps")
    v, lengths = model.encode(IMAGES), scores_of(model)
    margin = ROWS * np.maximum(0, 0.9 - lengths) ** 2 / 2
    margin += (1 - ROWS) * np.maximum(0, lengths - 0.1) ** 2 / 4
    errors = np.square(model.decode(ROWS[..., None] * v)[..., 0] - IMAGES / 255).sum(axis=(1, 2))
    expected = margin.mean() + 0.005 * errors.mean()
    assert model.evaluate(IMAGES, ROWS, verbose=0) == pytest.approx(expected, 1e-5)


def test_an_image_weighs_the_mean_of_its_classes_in_training_alone():
    model = frozen()
    losses = -(ROWS * np.log(scores_of(model))).sum(axis=1)
    traced = []  # A function that lives on must not lend its weights to the next.
    keep = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: traced.append(model.train_function)
    )
    for given, weights in (({0: 4, 2: 0}, [4, 1, 0]), ({1: 3}, [1, 3, 1]), (None, [1, 1, 1])):
        logs = model.fit(
            {"images": IMAGES, "labels": ROWS},
            class_weight=given,
            validation_data=(IMAGES, ROWS),
            callbacks=[keep],
            verbose=0,
        ).history
        weighed = losses * (ROWS @ weights) / np.maximum(ROWS.sum(axis=1), 1)
        close([logs["loss"], logs["val_loss"]], [[weighed.mean()], [losses.mean()]], 1e-5)
    with pytest.raises(ValueError, match="from 0 to 2"):
        model.fit(IMAGES, LABELS, class_weight={3: 1})


def test_weighted_metrics_see_the_weights_of_images_and_of_classes():
    model, weights = frozen(weighted_metrics=["acc"]), np.arange(12.0)
    logs = model.fit(IMAGES, LABELS, sample_weight=weights, class_weight={1: 5}, verbose=0).history
    is_right = scores_of(model).argmax(axis=1) == LABELS
    expected = np.average(is_right, weights=weights * np.where(LABELS == 1, 5, 1))
    assert abs(expected - np.average(is_right, weights=weights)) > 0.01
    close([logs["acc"], logs["accuracy"]], [[expected], [is_right.mean()]], 1e-5)


def test_a_users_metrics_are_computed_and_saved(tmp_path):
    top_two = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_two")
    model = frozen(metrics=[top_two])
    model.fit(IMAGES, LABELS, batch_size=5, verbose=0)
    model.save(tmp_path / "model.keras")
    model, scores = keras.models.load_model(tmp_path / "model.keras"), scores_of(model)
    expected = {
        "loss": sklearn.metrics.log_loss(LABELS, scores),
        "top_two": sklearn.metrics.top_k_accuracy_score(LABELS, scores, k=2),
        "accuracy": np.mean(scores.argmax(axis=1) == LABELS),
    }
    logs = model.evaluate(IMAGES, LABELS, batch_size=5, verbose=0, return_dict=True)
    assert logs == pytest.approx(expected, 1e-4)
    assert model.evaluate(IMAGES, LABELS, verbose=0) == pytest.approx(
        [*expected.values()][:2], 1e-4
    )

    model = frozen("SparseCaps", metrics=["accuracy", keras.metrics.MeanAbsoluteError()])
    _, *found = model.evaluate(IMAGES, ROWS, verbose=0)
    close(
        found, [share_right(scores_of(model), ROWS), np.abs(scores_of(model) - ROWS).mean()], 1e-5
    )


@pytest.mark.skipif(BACKEND != "tensorflow", reason="No backend has a part in these")
def test_what_has_no_meaning_is_refused():
    with pytest.raises(ValueError, match="rows of 0 and 1"):
        frozen().fit(IMAGES, ROWS / 2)
    with pytest.raises(ValueError, match="the model has none"):
        capsules.SparseCaps().compile(metrics=["accuracy"])
    with pytest.raises(ValueError, match="class_weight needs labels"):
        capsules.SparseCaps(**_SMALL, conv_channels=2).fit(IMAGES, LABELS, class_weight={0: 2})
