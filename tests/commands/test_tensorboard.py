"""What TensorBoard shows, asked of TensorBoard's own application."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn.svm import SVC
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

import data
from experiments.runs.logs import read_scalars
from tests import sample_files
from tests.running import command


def served(plugin_class):
    """Returns ask(route, **query), for a plugin that stays alive as in a running TensorBoard."""
    events = EventMultiplexer().AddRunsFromDirectory("runs").Reload()
    context = TBContext(logdir="runs", data_provider=MultiplexerDataProvider(events, "runs"))
    routes = plugin_class(context).get_plugin_apps()
    return lambda route, **query: Client(routes[route]).get(query_string=query)


def test_it_has_every_view(run):
    events = EventAccumulator(str(run / "logs")).Reload()
    assert {
        *("loss", "loss/reconstruction", "learning_rate", "configuration"),
        *("win_frequency/capsule_15", "boost/capsule_15", "ranked_support/rank_00"),
        *("inputs_and_reconstructions", "input_then_each_capsule", "ranked_routing_support"),
    } <= set(events.Tags()["tensors"])
    curves, model = read_scalars(str(run / "logs")), keras.models.load_model(run / "model.keras")
    assert curves["learning_rate"][60] == pytest.approx(0.003 * 0.96 ** (60 / 2000))
    boosts = [curves[f"boost/capsule_{j:02d}"][60] for j in range(16)]
    assert boosts == list(model.sparse_mask.boost.numpy()) and max(boosts) > 1
    assert len((run / "logs" / "labels.tsv").read_text().splitlines()) == 513


def test_the_projector_follows_a_run_and_the_hparams_tab_lists_it_once(run):
    ask, name = served(ProjectorPlugin), f"{run.name}/logs"

    def projected():
        (embedding,) = ask("/info", run=name).json["embeddings"]
        codes = ask("/tensor", run=name, name=embedding["tensorName"]).data
        return embedding["tensorName"], np.frombuffer(codes, np.float32).reshape(512, 16, 16)

    first_name, first = projected()
    command("train", f"--run_dir={run}", "--max_steps=70")
    last_name, last = projected()
    assert (first_name, last_name) == ("codes at step 60", "codes at step 70")
    shown = data.load("mnist_sample").test.read(np.random.default_rng(0).permutation(2000)[:512])
    codes = keras.models.load_model(run / "model.keras").encode(shown)
    np.testing.assert_allclose(last, codes, atol=1e-4)
    assert np.abs(first - codes).max() > 1e-2
    assert len(list(run.glob("logs/projected-step-*"))) == 2  # One index and its data

    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "startIndex": 0, "sliceSize": 10}
    groups = served(HParamsPlugin)("/session_groups", request=json.dumps(request))
    (trial,) = groups.json["sessionGroups"]
    wanted = {"mode": "sparse", "mask_gamma": 12, "boosting": True, "decoder_units": "[256, 256]"}
    assert wanted.items() <= trial["hparams"].items()
    metrics = {metric["name"]["tag"]: metric["value"] for metric in trial["metricValues"]}
    assert all("held_out" in tag for tag in sorted(metrics)[:2])  # The tab opens with the first.
    curve = read_scalars(str(run / "logs"))["at_checkpoint/held_out_accuracy"]
    assert list(curve) == [30, 60, 70] and metrics["at_checkpoint/held_out_accuracy"] == curve[70]


def test_the_held_out_curves_are_of_images_that_were_not_trained_on():
    images, labels = sample_files.digits(300)
    # The test part repeats 40 training images, under wrong labels.
    test = {"x_test": images[160:], "y_test": np.r_[(labels[160:200] + 1) % 10, labels[200:]]}
    np.savez("own.npz", x_train=images[:200], y_train=labels[:200], **test)
    command("train", "--preset=tiny", "--dataset=own.npz", "--max_steps=20", "--run_dir=run")
    curves, model = read_scalars("run/logs"), keras.models.load_model("run/model.keras")
    loss = model.evaluate(images[200:], verbose=0)
    assert curves["at_checkpoint/held_out_loss"] == {20: pytest.approx(loss, rel=1e-4)}
    codes = model.encode(images).reshape(300, -1)
    svm = SVC(C=100, gamma="scale", break_ties=True).fit(codes[:200], labels[:200])
    # The two solvers stop at other points, so one of the hundred images may differ.
    accuracy = pytest.approx(svm.score(codes[200:], labels[200:]), abs=0.011)
    assert curves["at_checkpoint/held_out_accuracy"] == {20: accuracy}


@pytest.mark.parametrize(
    ("flags", "tags"), [([], set()), (["--validate"], {"at_checkpoint/held_out_loss"})]
)
def test_unlabelled_images_have_a_held_out_loss_only_if_some_are_held_out(flags, tags):
    np.save("own.npy", sample_files.digits(24)[0])
    command("train", "--preset=tiny", "--dataset=own.npy", "--max_steps=1", "--run_dir=r", *flags)
    assert {tag for tag in read_scalars(str(Path("r/logs"))) if "held_out" in tag} == tags
