"""What all the models share: settings, one training step, `fit` and streamed inference."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from capsules import batches, checks
from capsules.batches import Tensors
from capsules.fusing import fusing_allowed
from capsules.hparams import HParams
from capsules.optimizer import upstream_adam

_KERAS_ARGUMENTS = ("name", "dtype", "trainable")


class ImageModel(keras.Model):
    """A model that turns images into codes.

    A subclass names its `hparams_class`, and writes the methods that are missing here.
    Training, saving and inference then work for it.
    """

    hparams_class: ClassVar[type[HParams]]
    takes_any_size: ClassVar[bool] = False

    def __init__(self, **settings: Any) -> None:
        given = {key: settings.pop(key) for key in _KERAS_ARGUMENTS if key in settings}
        # The loss compares with the pixels at full precision, so they are not cast on entry.
        super().__init__(autocast=False, **given)
        self.hparams: Any = self.hparams_class(**settings)
        self._inference_function = functools.cache(self._trace_inference)

    # What a subclass writes.

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        """Creates the weights, or raises ValueError if such images do not fit the settings."""
        raise NotImplementedError

    def forward(
        self, images: tf.Tensor, labels: tf.Tensor | None = None, training: bool = False
    ) -> Tensors:
        """Every named activation for [B, H, W, C] in [0, 1], `latent` [B, L, D] among them."""
        raise NotImplementedError

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """`loss` and its named parts, each [B]."""
        raise NotImplementedError

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        """Roughly the memory that a training step takes. It allocates nothing."""
        raise NotImplementedError

    @property
    def activation_names(self) -> tuple[str, ...]:
        """The keys of `forward`."""
        raise NotImplementedError

    @property
    def num_classes(self) -> int | None:
        """The number of classes that labels may name, or None if training needs no labels."""
        return None

    def encoder_outputs(self, images: tf.Tensor) -> Tensors:
        """The part of `forward` that needs no decoder."""
        return self.forward(images)

    def decode(self, capsules: Any) -> np.ndarray:
        """Draws [N, H, W, C] from codes [N, L, D], where the model has a decoder."""
        raise ValueError(f"{type(self).__name__} has no decoder.")

    def training_callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that are a part of the method, and that any training loop must drive."""
        return []

    def _gains_from_known_batch(self, batch_size: int) -> bool:
        """Whether inference is faster in a graph of its own for this batch size."""
        return False

    # Keras's side.

    def build(self, input_shape: Sequence[int | None]) -> None:
        shape = (*input_shape[1:], 1) if len(input_shape) == 3 else tuple(input_shape[1:])
        height, width, channels = shape
        if height is None or width is None or channels is None:
            raise ValueError(f"Height, width and channels must be known; got {input_shape}.")
        self.image_shape = (height, width, channels)
        self.build_layers(self.image_shape)

    def call(
        self, images: tf.Tensor, labels: tf.Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.forward(self._pixels(images), labels, training)
        # `predict` would gather 300 kB of couplings an image. `activations` gives them.
        return {name: value for name, value in outputs.items() if not name.startswith("coupling")}

    def _pixels(self, images: tf.Tensor) -> tf.Tensor:
        scale = 255 if images.dtype.is_integer else 1
        images = tf.cast(images, self.variable_dtype) / scale
        images = images[..., None] if images.shape.rank == 3 else images
        self._check_shape(images.shape[1:])
        return images

    def _check_shape(self, shape: Sequence[int]) -> None:
        if self.takes_any_size:
            if shape[2] != self.image_shape[2]:
                raise ValueError(
                    f"This model takes images of {self.image_shape[2]} channel(s); got {shape[2]}."
                )
        elif not tf.TensorShape(shape).is_compatible_with(self.image_shape):
            raise ValueError(
                f"This model takes images of shape {self.image_shape}; got {tuple(shape)}. "
                "Pad or resize them to that."
            )

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            **dataclasses.asdict(self.hparams),
        }

    # Training.

    def compile(self, optimizer: str | keras.Optimizer | None = None, **kwargs: Any) -> None:
        """As in Keras, with upstream's Adam by default. The model brings its own loss."""
        if kwargs.get("loss") or kwargs.get("metrics"):
            raise ValueError(
                f"{type(self).__name__} brings its own loss and metrics; pass neither."
            )
        if optimizer is None:
            hparams = self.hparams
            optimizer = upstream_adam(
                hparams.learning_rate, hparams.decay_steps, hparams.decay_rate
            )
        super().compile(optimizer=optimizer, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras loads no optimizer for a model with its own `compile`, unless this is here.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_weights)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. It compiles the model if need be, and adds the boosting callback.

        Args:
            x: Images, as floats from 0 to 1 or whole numbers from 0 to 255, or a data set.
            y: Class indices or one-hot rows, for a supervised model.
        """
        if isinstance(x, np.ndarray | list):
            x = checks.as_images(checks.not_binary(np.asarray(x)))
            y = np.asarray(y) if isinstance(y, list) else y
            self._check_labels(y)
        if not self.built and (shape := batches.shape_of(x)):
            with self.distribute_strategy.scope():
                self.build(shape)
        if not self.compiled:
            with self.distribute_strategy.scope():
                self.compile()
        options = dict(zip(("batch_size", "epochs", "verbose", "callbacks"), args, strict=False))
        if len(args) > len(options):
            raise TypeError("Pass the arguments of fit that follow `callbacks` by name.")
        options |= kwargs
        given = list(options.get("callbacks") or [])
        own = [
            callback
            for callback in self.training_callbacks()
            if not any(isinstance(other, type(callback)) for other in given)
        ]
        return super().fit(x, y, **options | {"callbacks": own + given})

    def _check_labels(self, labels: Any) -> None:
        if self.num_classes is None or not isinstance(labels, np.ndarray):
            return
        # Checked here too, since XLA would skip it, and to fail before any training.
        try:
            batches.class_indices({"labels": labels}, self.num_classes)
        except tf.errors.InvalidArgumentError:
            raise ValueError(
                f"Labels must be class indices from 0 to {self.num_classes - 1}, or one-hot rows; "
                f"got shape {labels.shape} with values from {labels.min()} to {labels.max()}."
            ) from None

    def _as_batch(self, data: Any, needs_labels: bool = True) -> Tensors:
        batch = batches.unpack(data)
        if needs_labels and self.num_classes is not None:
            batch["labels"] = batches.class_indices(batch, self.num_classes)
        if not self.built:
            self.build(batch["images"].shape)
        batch["images"] = self._pixels(batch["images"])
        batches.check_pixels(batch["images"])
        return batch

    def learn(self, data: Any) -> tuple[Tensors, Tensors]:
        """Takes one optimizer step on this replica's batch.

        Args:
            data: Images, (images, labels), or a dictionary of `images`, `labels` and, for
                overlapping objects, `parts` [B, objects, H, W, C].

        Returns:
            The losses [B] and the outputs, both from before the update.
        """
        batch = self._as_batch(data)
        with tf.GradientTape() as tape, fusing_allowed():
            outputs = self(batch["images"], labels=batch.get("labels"), training=True)
            losses = self.losses_of(batch, outputs)
            # The optimizer sums gradients over replicas, so this divides by the global batch.
            loss = self.optimizer.scale_loss(tf.nn.compute_average_loss(losses["loss"]))
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return losses, outputs

    def train_step(self, data: Any) -> Tensors:
        return self._track(self.learn(data)[0])

    def test_step(self, data: Any) -> Tensors:
        batch = self._as_batch(data)
        outputs = self(batch["images"], labels=batch.get("labels"), training=False)
        return self._track(self.losses_of(batch, outputs))

    def predict_step(self, data: Any) -> Tensors:
        return self(self._as_batch(data, needs_labels=False)["images"], training=False)

    def _track(self, losses: Tensors) -> Tensors:
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(losses["loss"])
        return {"loss": tracker.result()}

    # Inference.

    def encode(self, images: Any, batch_size: int = 256) -> np.ndarray:
        """Returns the unmasked code [N, L, D] of each image. It changes no state."""
        return self.activations(images, ["latent"], batch_size)["latent"]

    @fusing_allowed()
    def activations(
        self, images: Any, names: Sequence[str], batch_size: int = 256
    ) -> dict[str, np.ndarray]:
        """Returns the named outputs of `forward` for all the images, a batch at a time.

        Args:
            images: [N, H, W, C] or [N, H, W], as floats from 0 to 1 or whole numbers from 0
                to 255. A memory-mapped array is read piece by piece. Or a finite, batched data set.
            names: Which outputs to compute.
            batch_size: How many images to hold at once. It does not change the result.
        """
        names = [checks.one_of("names", name, self.activation_names) for name in names]
        batch_size = checks.count("batch_size", batch_size)
        if isinstance(images, tf.data.Dataset):
            if images.cardinality() == tf.data.INFINITE_CARDINALITY:
                raise ValueError("The data set repeats for ever. Encode a finite one.")
            pieces = [
                self.activations(batches.unpack(b)["images"], names, batch_size) for b in images
            ]
            return {name: np.concatenate([piece[name] for piece in pieces]) for name in names}
        images = checks.not_binary(np.asarray(images))
        if len(images) == 0:  # oneDNN gives an empty batch the wrong shape on some CPUs.
            blank = self.activations(np.zeros((1, *images.shape[1:]), images.dtype), names)
            return {name: value[:0] for name, value in blank.items()}
        results: dict[str, np.ndarray] = {}
        for start in range(0, len(images), batch_size):
            batch = checks.as_images(images[start : start + batch_size])
            if not self.built:
                self.build(batch.shape)
            self._check_shape(batch.shape[1:])
            # Only full batches, or every length of input would be compiled anew.
            is_known = len(batch) == batch_size and self._gains_from_known_batch(batch_size)
            batch_shape = (batch_size if is_known else None, *batch.shape[1:])
            infer = self._inference_function(tuple(names), batch_shape)
            for name, value in infer(batch).items():
                if name not in results:
                    shape = (len(images), *value.shape[1:])
                    results[name] = np.empty(shape, value.dtype.as_numpy_dtype)
                results[name][start : start + batch_size] = value
        return results

    def _trace_inference(
        self, names: tuple[str, ...], batch_shape: tuple[int | None, ...]
    ) -> Callable[[np.ndarray], Tensors]:
        @tf.function(input_signature=[tf.TensorSpec(batch_shape)], autograph=False)
        def infer(images: tf.Tensor) -> Tensors:
            outputs = self.forward(tf.cast(images, self.variable_dtype))
            return {name: outputs[name] for name in names}

        return infer
