"""`--mode=views` as a user runs it. The conformance suite has what all families share."""

import http.server
import json
import shutil
import socket
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.svm import SVC

import data
from capsules.views.resnet_weights import FILE, REPOSITORY, REVISION
from experiments.runs.logs import read_scalars
from tests import sample_files as write
from tests.processes import finish, python, start
from tests.running import assert_same_state, command, planned, refusal, without_its_end

IMAGES, LABELS = write.digits(40, classes=2)
SMALL = "--hparams_override=side=32,num_prime_atoms=8"
BRIEF = ("--mode=views", "--dataset=photos", "--max_steps=2", "--batch_size=4", SMALL)


@pytest.fixture(autouse=True)
def photos(_in_an_empty_folder):
    """Dark ink in colour, in every size and proportion."""
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
        tinted = Image.fromarray(np.uint8((255 - image)[..., None] * [0.9, 1, 0.7]))
        tinted.resize((20 + 9 * index, 200 - 4 * index)).save(f"photos/{label}/{index}.jpg")


def test_a_folder_needs_no_other_flag():
    config = planned("--mode=views", "--dataset=photos").config
    assert (config.preset, config.hparams["stem"], config.max_steps) == ("resnet", "resnet18", 300)
    assert config.preprocessing.input_shape == (96, 96, 3) and config.preprocessing.keep_proportions
    assert planned("--dataset=mnist_sample").config.preset == "paper"


@pytest.mark.parametrize(
    ("shape", "flags", "side", "stem_side"),
    [
        ((20, 30), [], 30, 96),
        ((400, 700), [], 96, 96),
        ((20, 30), ["--preset=scratch"], 30, 32),
        ((400, 700), ["--preset=scratch"], 48, 48),
    ],
)
def test_images_are_shrunk_to_the_stem_and_never_stretched(shape, flags, side, stem_side):
    np.save("images.npy", write.noise(6, *shape))
    config = planned("--mode=views", "--dataset=images.npy", *flags).config
    assert config.preprocessing.input_shape == (side, side, 1)
    assert config.preprocessing.keep_proportions and config.hparams["side"] == stem_side


@pytest.mark.usefixtures("cached_resnet")
def test_a_run_is_watched_scored_and_drawn(capsys):
    command("train", *BRIEF, "--orientation=any", "--max_steps=10", "--run_dir=run")
    assert "--invert" not in capsys.readouterr().err
    curves = read_scalars("run/logs")
    parts = curves["loss/contrast"][10] + 0.15 * curves["loss/cluster"][10]
    assert curves["loss"][10] == pytest.approx(parts, 1e-5)
    assert {"at_checkpoint/held_out_loss", "at_checkpoint/held_out_accuracy"} < set(curves)

    command("svm_eval", "--features=latent,masked,grid,untrained", "--output=scores.json")
    rows = {row["features"]: row for row in json.loads(Path("scores.json").read_text())}
    assert rows["grid"]["run_settings"]["orientation"] == "any"
    command("encode")
    found = np.load("codes.npz")
    scored = np.isin(found["filenames"], data.load("photos").test.names)
    fit = ~scored
    masked = found["capsules"] * found["mask"][..., None]
    for name, codes in (("latent", found["latent"]), ("masked", masked)):
        codes = codes.reshape(len(codes), -1)
        svm = SVC(C=100).fit(codes[fit], found["labels"][fit])
        assert rows[name]["accuracy"] == svm.score(codes[scored], found["labels"][scored])

    command("visualize")
    drawn = {path.stem for path in Path("run/figures").glob("*.png")}
    assert drawn >= {"views", "neighbours", "owned_images", "classes_by_capsule"}


@pytest.mark.usefixtures("no_tensorboard_pictures")
def test_from_scratch_it_fetches_nothing_and_resumes_exactly():
    flags = ["--mode=views", "--preset=scratch", "--dataset=mnist_sample", "--batch_size=4"]
    command("train", *flags, SMALL, "--max_steps=4", "--save_step=2", "--run_dir=whole")
    command("train", without_its_end(Path("whole"), Path("run")))
    assert_same_state(Path("run"), Path("whole"), 0)
    model = keras.models.load_model("run/model.keras")
    assert all(model.hparams.distortions) and model.image_shape == (28, 28, 1)
    assert model.encode(data.load("mnist_sample").test.read(range(3))).shape == (3, 16, 16)
    assert "its own stem" in refusal("svm_eval", "--features=grid", "--train_size=20")


@pytest.mark.usefixtures("no_tensorboard_pictures")
def test_a_run_resumes_without_the_folder_of_its_stem(cached_resnet, monkeypatch):
    shutil.copytree(cached_resnet, "stem")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    command("train", *BRIEF, "--stem_dir=stem", "--max_steps=4", "--save_step=2", "--run_dir=whole")
    shutil.rmtree("stem")
    command("train", without_its_end(Path("whole"), Path("run")))
    assert_same_state(Path("run"), Path("whole"), 0)


def test_two_devices_share_each_batch_of_pairs(cached_resnet):
    command("train", *BRIEF, "--run_dir=one")
    flags = ["--strategy=mirrored", "--cpu_devices=2", f"--stem_dir={cached_resnet}"]
    assert "2 replica" in finish(start("train", *BRIEF, *flags, "--run_dir=two"))[1]
    one, two = (keras.models.load_model(f"{run}/model.keras") for run in ("one", "two"))
    np.testing.assert_equal(one.stem.get_weights(), two.stem.get_weights())
    assert two.optimizer.iterations.numpy() == 2 and np.isfinite(two.encode(IMAGES)).all()


@pytest.mark.usefixtures("no_tensorboard_pictures")
def test_the_papers_modes_name_this_one_for_other_images_than_digits(capsys):
    for mode, dataset, count in [("dense", "photos", 1), ("sparse", "mnist_sample", 0)]:
        flags = ["--preset=tiny", "--image_size=20", "--max_steps=1"]
        command("train", f"--mode={mode}", f"--dataset={dataset}", *flags)
        assert capsys.readouterr().err.count("--mode=views") == count


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mode=sparse", "--orientation=any"], "--mode=sparse has no --orientation"),
        (["--mode=views", "--orientation=up"], "upright, any"),
        (
            ["--mode=views", "--orientation=any", "--hparams_override=orientation=upright"],
            "disagree",
        ),
        (["--mode=views", "--shift=2"], "Leave out --shift"),
        (["--mode=views", "--preset=small"], "resnet, scratch"),
        (["--mode=views", "--stem_dir=photos"], "there is no photos/model.safetensors"),
    ],
)
def test_mistakes_are_named(flags, message):
    assert message in refusal("train", "--dataset=photos", *flags)


@pytest.mark.usefixtures("cached_resnet", "no_tensorboard_pictures")
def test_a_sweep_compares_the_heads():
    command("study", *BRIEF[:3], SMALL, "--vary=head=capsules,mlp", "--seeds=0", "--output=sweep")
    configs = [json.loads(path.read_text()) for path in Path().rglob("config.json")]
    assert {config["hparams"]["head"] for config in configs} == {"capsules", "mlp"}
    assert {config["preset"] for config in configs} == {"resnet"}


def with_hub_at(port):
    return {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HUB_CACHE": str(Path("hub").absolute()),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_ETAG_TIMEOUT": "10",  # The default. An inherited one of weeks overflows the client.
        "SPARSECAPS_OFFLINE": "0",
        "no_proxy": "127.0.0.1",
    }


def test_the_stem_is_fetched_once_with_a_progress_bar(cached_resnet):
    content, requests = (cached_resnet / FILE).read_bytes(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            self.send_response(200)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", '"random"')
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = with_hub_at(hub.server_port) | {"TQDM_POSITION": "-1"}  # As on a terminal.
        _, said = finish(start("train", *BRIEF, "--run_dir=first", env=env, cold=True))
        assert FILE in said and "100%" in said.partition(FILE)[2].partition("Training")[0]
        assert requests.count(("GET", f"/{REPOSITORY}/resolve/{REVISION}/{FILE}")) == 1
        requests.clear()
        finish(start("train", *BRIEF, "--run_dir=second", env=env, cold=True))
        hub.shutdown()
    assert not requests
    assert_same_state(Path("first"), Path("second"), 0)


def test_with_no_hub_one_line_says_what_to_do():
    program = (  # The hub's client would wait 23 seconds between its tries.
        "import runpy, time; time.sleep = lambda _: None; "
        "runpy.run_module('experiments.train', run_name='__main__')"
    )
    with socket.socket() as deaf:  # It is bound and does not listen, so it refuses.
        deaf.bind(("127.0.0.1", 0))
        env = with_hub_at(deaf.getsockname()[1])
        _, said = finish(python("-c", program, *BRIEF, env=env, cold=True), 1)
    (line,) = (line for line in said.splitlines() if "huggingface" in line or "127.0.0.1" in line)
    assert line.startswith("error: ") and "--stem_dir" in line and "--preset=scratch" in line


def test_the_benchmark_takes_folders_to_codes(monkeypatch, cached_resnet):
    from experiments.speed import timings

    usual = timings.Request
    brief = {"max_steps": 2, "batch_size": 4}
    monkeypatch.setattr(timings, "Request", lambda **asked: usual(**asked, **brief))
    found = timings.Stopwatch(usual(), False, 1, photos=10).files_to_codes("views", {"side": 32}, 2)
    assert found["images"] == 20 and found["seconds"] > 0 and 0.2 < found["peak_gigabytes"] < 3
