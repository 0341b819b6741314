"""The training loop: resuming, saving, signals and progress.

Keras's `fit` cannot run on several workers, so this drives the model's step and its
callbacks itself, in the same way under every strategy.
"""

import collections
import contextlib
import re
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

import data
from capsules.base import Tensors
from capsules.inputs.batches import sample_size
from data import summary
from data.errors import reason
from experiments.cli.errors import UserError, note
from experiments.families.registry import FAMILIES
from experiments.runs import folders
from experiments.runs.checkpoints import Checkpoints, Progress
from experiments.runs.run import Run
from experiments.storage import files
from experiments.storage.locks import sole_trainer
from experiments.training import hardware
from experiments.training.planning import Plan, plan_run
from experiments.training.request import Devices, Request
from experiments.training.step import distributed_batches, make_step, trainable_model
from experiments.training.strategies import choose_strategy, is_chief
from experiments.training.summaries import Summaries

_LONG_RUN_SECONDS = 3 * 3600


class Diverged(UserError):
    """The run's numbers are no longer finite."""


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Lets the step in progress finish. A second Ctrl-C does not wait."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def train(request: Request, devices: Devices) -> None:
    """Trains the run that the request describes, or resumes it."""
    strategy = choose_strategy(devices)
    plan = plan_run(request, hardware.host_share(strategy))
    config, preprocessing = plan.config, plan.config.preprocessing
    hints = config.family.hints(preprocessing, plan.source.train)
    hints += [text for family in FAMILIES for text in family.offers(config.mode, preprocessing)]
    for text in (summary.short(plan.source, preprocessing), *plan.source.notes, *hints):
        note(text)
    note(hardware.described(strategy))
    if devices.num_gpus != 0 and (warning := hardware.unloaded_gpu()):
        note(warning)
    _carry_out(plan, strategy, devices.jit)
    if is_chief(strategy):
        print(f"Next: python -m experiments.svm_eval, and tensorboard --logdir {plan.folder}")


def trained(request: Request) -> Run:
    """The run that the request describes, trained to its end on one device."""
    strategy = tf.distribute.get_strategy()
    plan = plan_run(request, hardware.host_share(strategy))
    _carry_out(plan, strategy, jit=False)
    return Run.open(plan.folder)


def _carry_out(plan: Plan, strategy: tf.distribute.Strategy, jit: bool) -> None:
    """Trains to the plan's last step, from wherever its folder has got to."""
    replicas = strategy.num_replicas_in_sync
    if plan.config.batch_size % replicas:
        raise UserError(
            f"--batch_size={plan.config.batch_size} must be a multiple of {replicas} replicas."
        )
    if jit and replicas > 1:
        raise UserError(
            "--jit works on one replica only, and a TPU compiles without it. Leave it out."
        )
    trainer = Trainer(plan, strategy, jit)
    try:
        with sole_trainer(plan.folder) if trainer.is_chief else contextlib.nullcontext():
            trainer.run()
    except tf.errors.OpError as error:
        if isinstance(error, tf.errors.ResourceExhaustedError):
            raise UserError("The device is out of memory. Lower --batch_size.") from error
        if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            raise UserError(
                f"A worker was lost or failed ({reason(error)}). "
                "Start all of them again, to resume from the last checkpoint."
            ) from error
        raise


class Trainer:
    """One run's training. `seconds` counts the time spent beside the steps."""

    def __init__(self, plan: Plan, strategy: tf.distribute.Strategy, jit: bool = False) -> None:
        self.plan, self.config, self.strategy = plan, plan.config, strategy
        self.is_chief = is_chief(strategy)
        self.model = trainable_model(self.config, strategy)
        self.step = make_step(self.model, strategy, jit)
        self.checkpoints = Checkpoints(plan.folder)
        self.progress = self.saved = Progress()
        self.trained_images: np.ndarray | None = None
        self.summaries: Summaries | None = None
        self.durations: list[float] = []
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def run(self) -> None:
        folder, config = self.plan.folder, self.config
        if restored := self.checkpoints.restore(self.model):
            self.progress = self.saved = restored.progress
            self.trained_images = restored.trained_images
        self._check_workers_agree()
        if self.progress.step >= config.max_steps:
            print(
                f"{folder} is finished, at step {self.progress.step}. "
                f"A larger --max_steps extends it, and --run_dir={folder} picks it for any command."
            )
            return

        batches = distributed_batches(
            config, self.model, self.plan.source.trained_on, self.strategy, self.progress.step
        )
        if not restored:
            self.model.before_training(self._sample)
        if self.is_chief:
            self._open_folder()
        try:
            with _noting_signals() as signals:
                self._loop(batches, signals)
        finally:
            if self.summaries:
                self.summaries.close()
        if self.progress.step < config.max_steps:
            note(f"Stopped and saved at step {self.progress.step}. The same command resumes.")
            sys.exit(128 + (signals[0] if signals else signal.SIGTERM))
        if self.is_chief:
            print(
                f"Trained {folder} to step {self.progress.step} on {self.plan.source.description}."
            )

    def _sample(self) -> np.ndarray:
        """Training images as the model will see them, the same on every worker."""
        preprocessing, split = self.config.preprocessing, self.plan.source.trained_on
        count = sample_size(preprocessing.input_shape)
        batches = data.training_arrays(
            split, preprocessing, batch_size=count, seed=self.config.seed
        )
        return next(batches)["images"]

    def _check_workers_agree(self) -> None:
        if isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy):
            own = self.strategy.run(lambda: tf.constant([self.progress.step]))
            if len(np.unique(self.strategy.gather(own, axis=0))) > 1:
                raise UserError(
                    "The workers find different checkpoints. --run_dir must be one folder "
                    "that all of them can read."
                )

    def _open_folder(self) -> None:
        folder, config = self.plan.folder, self.config
        logs = files.join(folder, "logs")
        self.checkpoints.protect_copy()
        if self.trained_images is None:
            self.trained_images = np.unique(data.identities(self.plan.source.trained_on))
        for place in (folder, self.checkpoints.folder, logs):  # What a killed save left behind.
            for name in files.names_in(place):
                if name.startswith(files.PARTIAL_PREFIX):
                    files.remove(files.join(place, name))
        folders.write_config(folder, config)
        folders.remember_as_latest(folder)
        self.summaries = Summaries(
            folder, config, self.model, self.plan.source, self.trained_images, self.progress.step
        )
        start = f"Resuming from step {self.progress.step}:" if self.progress.step else "Training"
        note(
            f"{start} {config.mode} ({config.preset}, {self.model.count_params():,} weights, "
            f"{self.strategy.num_replicas_in_sync} replica(s)) "
            f"on {self.plan.source.description}, in {folder}."
        )

    def _loop(self, batches: Iterator[Tensors], signals: list[int]) -> None:
        config = self.config
        callbacks = keras.callbacks.CallbackList(self.model.training_callbacks(), model=self.model)
        with warnings.catch_warnings(record=True, action="always") as advice:
            callbacks.on_train_begin()
        for warning in advice:
            note(f"Warning: {warning.message}")
        bar = tqdm(
            initial=self.progress.step,
            total=config.max_steps,
            unit="step",
            disable=not self.is_chief,
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )
        with bar:
            for step in range(self.progress.step + 1, config.max_steps + 1):
                started = time.perf_counter()
                with self._timing("input"):
                    batch = self._next(batches)
                means, stop = self.step(batch, bool(signals))
                if not np.isfinite(means["loss"]):
                    raise self._diverged("loss", step)
                callbacks.on_train_batch_end(step - 1)
                self.durations.append(time.perf_counter() - started)
                self.progress = Progress(step, self.progress.seconds + self.durations[-1])

                is_last = stop or step == config.max_steps
                if self.summaries:
                    with self._timing("curves"):
                        self.summaries.add_step(step, means, is_last)
                bar.set_postfix(loss=f"{means['loss']:.4g}", refresh=False)
                bar.update()
                if len(self.durations) == 3:
                    self._mention_smaller_preset(statistics.median(self.durations))
                is_kept = config.keep_every and step % config.keep_every == 0
                if is_last or is_kept or step % config.save_step == 0:
                    self._save()
                if stop:
                    break
        callbacks.on_train_end()

    @contextlib.contextmanager
    def _timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - started

    def _next(self, batches: Iterator[Tensors]) -> Tensors:
        try:
            return next(batches)
        except tf.errors.OpError as error:
            # An image that cannot be read comes wrapped in tf.data's own error.
            if not (cause := re.search(r"DataError: (.*)", error.message)):
                raise
            if self.progress.step > self.saved.step and self.strategy.num_replicas_in_sync == 1:
                self._save()
            raise UserError(cause[1]) from error

    def _save(self) -> None:
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.weights):
            raise self._diverged("weights", self.progress.step)
        if self.summaries:
            with self._timing("pictures"):
                try:
                    self.summaries.add_checkpoint(self.progress.step)
                except FloatingPointError:
                    raise self._diverged("outputs", self.progress.step) from None
            with self._timing("checkpoints"):
                config = self.config
                self.checkpoints.save(
                    self.model, self.progress, config.intake, self.trained_images, config.keep_every
                )
        else:
            # Saving reads Keras's metrics across all the workers, so each has to take part.
            with tempfile.TemporaryDirectory() as unused:
                self.model.save(files.join(unused, "model.keras"))
        self.saved = self.progress

    def _diverged(self, what: str, step: int) -> Diverged:
        kept = (
            f"The checkpoint of step {self.saved.step} is kept."
            if self.saved.step
            else "Nothing was saved."
        )
        return Diverged(
            f"Non-finite {what} at step {step}. {kept} "
            "Train in a new --run_dir with a lower learning_rate in --hparams_override."
        )

    def _mention_smaller_preset(self, seconds_per_step: float) -> None:
        left = seconds_per_step * (self.config.max_steps - self.progress.step)
        if self.is_chief and self.config.preset == "paper" and left > _LONG_RUN_SECONDS:
            note(
                f"This will take about {left / 3600:.0f} hours here. --preset=small is far "
                "quicker. Ctrl-C saves, and the same command resumes."
            )
