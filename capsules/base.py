"""The contract of every model, and what it gets in return: saving, `fit` and inference."""

import dataclasses
import functools
import hashlib
import itertools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import scipy.special
from keras import ops
from keras.src.backend.common.global_state import get_global_attribute

from capsules import checks
from capsules.backend import Tensor, require, to_numpy
from capsules.hparams import HParams
from capsules.inputs import batches
from capsules.inputs.batches import Tensors
from capsules.inputs.intake import Intake
from capsules.layers.decoder import Decoder
from capsules.layers.losses import label_rule
from capsules.layers.ops import fits
from capsules.layers.sparsity import SparseMask
from capsules.outputs import LATENT, Output, Role
from capsules.supervision import Supervision

_KERAS_ARGUMENTS = ("name", "dtype", "trainable")
_SUREST = 1e-7
_NO_HDF5 = "Keras could not load this model from an HDF5 file. Give a name that ends in .keras."


class ImageModel(Supervision):
    """A model that turns images into codes.

    A subclass names its `hparams_class`, writes four methods, and declares its outputs and what
    it can do. Training, saving and inference then work for it.

    Attributes:
        takes_any_size: Whether it finds the object itself, in an image of any size.
        masked_output: The output [B, L, D] whose capsules `mask` [B, L] weighs.
        drawn_range: The outputs of `dense_decoder` that stand for black and for white.
        intake: What brings any image to the model's input. A run's saved model has its run's.
    """

    hparams_class: ClassVar[type[HParams]]
    takes_any_size: ClassVar[bool] = False
    masked_output: ClassVar[str] = "latent"
    drawn_range: ClassVar[tuple[float, float]] = (0, 1)

    def __init__(self, **settings: Any) -> None:
        given = {key: settings.pop(key) for key in _KERAS_ARGUMENTS if key in settings}
        intake = settings.pop("intake", None)
        # The loss compares with the pixels at full precision, so they are not cast on entry.
        super().__init__(autocast=False, **given)
        self.hparams = self.hparams_class(**settings)
        self.intake = intake and Intake(**intake)

    # What every subclass writes.

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        """Creates the weights, or raises ValueError if such images do not fit the settings."""
        raise NotImplementedError

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        """The `declared_outputs` of [B, H, W, C] in [0, 1].

        Labels are class indices, [B] or [B, n], and −1 is no class. `masks.multi_hot` reads both.
        """
        raise NotImplementedError

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """`loss` and its named parts, each [B]. The `labels` are as for `forward`."""
        raise NotImplementedError

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        """Roughly the memory that a training step takes. It allocates nothing."""
        raise NotImplementedError

    # What it declares, where it has more than a code. The commands go by these alone.

    @property
    def declared_outputs(self) -> dict[str, Output]:
        """What `forward` returns, by name. `latent` [B, L, D] is always among them."""
        return {"latent": LATENT}

    @property
    def num_classes(self) -> int | None:
        """The number of classes that labels may name, or None if training needs no labels."""
        return None

    @property
    def can_classify(self) -> bool:
        """Whether training makes `scores` [B, classes] name the class."""
        return self.num_classes is not None

    @property
    def scores_are_logits(self) -> bool:
        """If not, each is the probability that its class is present."""
        return False

    @property
    def can_decode(self) -> bool:
        """Whether `decode` draws images from codes alone."""
        return False

    @property
    def dense_decoder(self) -> Decoder | None:
        """The layer that draws from mask · `latent` and nothing else, if there is one."""
        return None

    def sparse_masks(self) -> dict[str, SparseMask]:
        """From the lowest, by the suffix of their `mask` and `support`. The top's is empty."""
        return {}

    # What it may replace.

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        """The part of `forward` that needs no decoder."""
        return self.forward(images, labels, training)

    def augmented(self, batch: Tensors) -> Tensors:
        """A training batch, with whatever random changes belong to the method."""
        return batch

    def decode(self, capsules: Any) -> np.ndarray:
        """Draws [N, H, W, C] from codes [N, L, D]."""
        raise ValueError(f"{type(self).__name__} has no decoder.")

    def class_probabilities(self, images: Any, batch_size: int = 256) -> np.ndarray:
        """[N, classes], given that each image shows exactly one of them."""
        if not self.can_classify:
            raise ValueError(
                "This model learned no classes. Fit a capsules.CodeClassifier to its codes."
            )
        return self.probabilities_of(self.activations(images, ["scores"], batch_size)["scores"])

    def losses_on(self, batch: Tensors) -> Tensors:
        """`losses_of` a batch of arrays, outside training."""
        names = self.names_of(Role.CODE, Role.SCORES, Role.DETAIL)
        return self.losses_of(batch, self.activations(batch["images"], names))

    def training_callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that are a part of the method, and that any training loop must drive."""
        return []

    def before_training(self, sample: Callable[[], np.ndarray]) -> None:
        """Sets the weights that start from the data. `sample()` gives some training images."""

    def largest_batch(self, image_shape: tuple[int, ...]) -> float:
        """How many such images inference may hold at once."""
        return math.inf

    # What follows from those.

    @property
    def activation_names(self) -> tuple[str, ...]:
        """The keys of `forward`."""
        return tuple(self.declared_outputs)

    def names_of(self, *roles: Role) -> list[str]:
        """The outputs that have one of these roles."""
        return [name for name, output in self.declared_outputs.items() if output.role in roles]

    def probabilities_of(self, scores: np.ndarray) -> np.ndarray:
        """Each class's odds, as a share of all of them: [N, classes]."""
        scores = scores.astype(np.float64)
        if not self.scores_are_logits:
            scores = scipy.special.logit(np.clip(scores, _SUREST, 1 - _SUREST))
        return scipy.special.softmax(scores, axis=1)

    def weights_digest(self) -> str:
        """Changes with any weight, and so tells whether a classifier's codes were this model's."""
        state = hashlib.sha256()
        for weight in self.get_weights():
            state.update(np.asarray(weight, "<f4").tobytes())
        return state.hexdigest()[:20]

    def steps_taken(self) -> Tensor | int:
        return self.optimizer.iterations if self.compiled else 0

    # Keras's side.

    def build(self, input_shape: Any) -> None:
        if isinstance(input_shape, dict):  # Keras builds from a data set's first batch.
            input_shape = batches.unpack(input_shape)["images"]
        shape = (*input_shape[1:], 1) if len(input_shape) == 3 else tuple(input_shape[1:])
        height, width, channels = shape
        if height is None or width is None or channels is None:
            raise ValueError(f"Height, width and channels must be known; got {input_shape}.")
        self.image_shape = (height, width, channels)
        self.build_layers(self.image_shape)

    def build_from_config(self, config: dict[str, Any]) -> None:
        # JSON makes a list of the shape, and TFLite's converter looks for a tuple.
        shapes = {k: tuple(v) if isinstance(v, list) else v for k, v in (config or {}).items()}
        super().build_from_config(shapes)

    def call(
        self,
        images: Tensor,
        labels: Tensor | None = None,
        training: bool = False,
        is_prepared: bool = False,
    ) -> Tensors:
        images = batches.unpack(images)["images"] if isinstance(images, dict) else images
        outputs = self.forward(images if is_prepared else self._prepared(images), labels, training)
        bulky = self.names_of(Role.BULKY)
        return {name: value for name, value in outputs.items() if name not in bulky}

    def _prepared(self, images: Any) -> Tensor:
        """Images as a user gives them → the floats [B, H, W, C] that `forward` takes."""
        images = batches.as_floats(images, self.variable_dtype)
        if self.intake:
            return self.intake(images)
        if self.takes_any_size:
            size = self.image_shape[:2]
            return Intake(size, self.image_shape[2], source_size=size, any_size=True)(images)
        if not fits(images.shape[1:], self.image_shape):
            raise ValueError(
                f"This model takes images of shape {self.image_shape}; got "
                f"{tuple(images.shape[1:])}. Pad or resize them to that."
            )
        return images

    def _as_input(self, images: Any) -> np.ndarray:
        """A sample as `forward` would get it. The model is built for it, if it was not."""
        images = checks.as_images(images)
        if not self.built:
            self.build(images.shape)
        return to_numpy(self._prepared(images))

    def get_config(self) -> dict[str, Any]:
        if get_global_attribute("use_legacy_config"):  # `save_model` writes HDF5 without `save`.
            raise ValueError(_NO_HDF5)
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "intake": self.intake and dataclasses.asdict(self.intake),
            **dataclasses.asdict(self.hparams),
        }

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, but only in the .keras format."""
        if str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError(_NO_HDF5)
        return super().save(filepath, *args, **kwargs)

    # Training.

    def compile(self, optimizer: str | keras.Optimizer | None = None, **kwargs: Any) -> None:
        """As in Keras, with the model's own Adam by default. The model brings its own loss."""
        super().compile(optimizer=optimizer or self.hparams.adam(), **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras loads no optimizer for a model with its own `compile`, unless this is here.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_weights)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. It compiles the model if need be, and adds the boosting callback.

        Args:
            x: Images, as floats from 0 to 1 or whole numbers from 0 to 255, or a data set.
                Its batches are images, (images, labels), or a dictionary of `images`, `labels`
                and, for overlapping objects, `parts` [B, objects, H, W, C]. A third item, or
                the key `sample_weight`, multiplies each image's loss.
            y: For a supervised model, class indices, or rows with a 1 for each class present.
        """
        if isinstance(x, np.ndarray | list):
            x = checks.as_images(checks.not_binary(np.asarray(x)))
            y = np.asarray(y) if isinstance(y, list) else y
            self._check_labels(y)
        if not self.built and (shape := batches.shape_of(x)):
            with self._placing_weights():
                self.build(shape)
        if not self.compiled:
            with self._placing_weights():
                self.compile()
        if isinstance(x, types.GeneratorType):  # The batches that are looked at are not lost.
            x, spare = ((batch for batch in copy) for copy in itertools.tee(x))
            self.before_training(functools.partial(batches.sample_of, spare))
            del spare  # It would hold every batch that training takes.
        else:
            self.before_training(lambda: batches.sample_of(x))
        options = dict(zip(("batch_size", "epochs", "verbose", "callbacks"), args, strict=False))
        if len(args) > len(options):
            raise TypeError("Pass the arguments of fit that follow `callbacks` by name.")
        options |= kwargs
        if y is None:
            x = batches.with_weights(x, options.pop("sample_weight", None))
        match options.get("validation_data"):
            case (images, None, weights):
                options["validation_data"] = (batches.with_weights(images, weights),)
        given = list(options.get("callbacks") or [])
        own = [
            callback
            for callback in self.training_callbacks()
            if not any(isinstance(other, type(callback)) for other in given)
        ]
        with self._weighing_classes(options.pop("class_weight", None)):
            return super().fit(batches.in_tuples(x), y, **options | {"callbacks": own + given})

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """As in Keras."""
        if y is None:
            x, sample_weight = batches.with_weights(x, sample_weight), None
        x = batches.in_tuples(x)
        return super().evaluate(x, y, batch_size, verbose, sample_weight, *args, **kwargs)

    def _check_labels(self, labels: Any) -> None:
        if self.num_classes is None or not isinstance(labels, np.ndarray):
            return
        # Checked here too, since XLA would skip it, and to fail before any training.
        if not batches.are_classes({"labels": labels}, self.num_classes):
            raise ValueError(
                f"{label_rule(self.num_classes)} "
                f"Got shape {labels.shape} with values from {labels.min()} to {labels.max()}."
            )

    # What the steps of every backend are made of.

    def _checked(self, data: Any, needs_labels: bool = True) -> Tensors:
        """One batch as a dictionary, if its pixels and labels are in range."""
        batch = batches.unpack(data)
        if needs_labels and self.num_classes is not None:
            require(batches.are_classes(batch, self.num_classes), label_rule(self.num_classes))
        batches.check_pixels(batch["images"])
        if not self.built:
            self.build(batch["images"].shape)
        return batch

    def _measure(
        self, batch: Tensors, training: bool, through: Callable | None = None
    ) -> tuple[Tensors, Tensors]:
        """The losses [B] and the outputs. `through` is a wrapper to call in the model's place."""
        batch = batch | {"images": self._prepared(batch["images"])}
        batch = self.augmented(self._with_class_weights(batch)) if training else batch
        if self.num_classes is not None:
            batch["labels"] = ops.cast(batches.class_indices(batch), "int32")
        outputs = (through or self)(
            batch["images"], labels=batch.get("labels"), training=training, is_prepared=True
        )
        return batches.weighted(self.losses_of(batch, outputs), batch), outputs

    # Inference.

    def encode(self, images: Any, batch_size: int = 256) -> np.ndarray:
        """Returns the unmasked code [N, L, D] of each image. It changes no state."""
        return self.activations(images, ["latent"], batch_size)["latent"]

    def classify(self, images: Any, batch_size: int = 256) -> tuple[np.ndarray, np.ndarray]:
        """Returns the likeliest class [N] of each image, and its probability [N]."""
        probabilities = self.class_probabilities(images, batch_size)
        return probabilities.argmax(axis=1), probabilities.max(axis=1)

    def activations(
        self, images: Any, names: Sequence[str], batch_size: int = 256
    ) -> dict[str, np.ndarray]:
        """Returns the named outputs of `forward` for all the images, a batch at a time.

        Args:
            images: [N, H, W, C] or [N, H, W], as floats from 0 to 1 or whole numbers from 0
                to 255. A memory-mapped array is read piece by piece. Or a finite
                `tf.data.Dataset`, `keras.utils.PyDataset` or PyTorch `DataLoader` of batches.
            names: Which outputs to compute.
            batch_size: How many images to hold at once. It does not change the result.
        """
        names = [checks.one_of("names", name, self.activation_names) for name in names]
        batch_size = checks.count("batch_size", batch_size)
        if (stream := batches.in_one_pass(images)) is not None:
            pieces = [
                self.activations(batches.unpack(b)["images"], names, batch_size) for b in stream
            ]
            return {name: np.concatenate([piece[name] for piece in pieces]) for name in names}
        images = checks.not_binary(to_numpy(checks.not_a_stream(images)))
        if len(images) == 0:  # oneDNN gives an empty batch the wrong shape on some CPUs.
            blank = self.activations(np.zeros((1, *images.shape[1:]), images.dtype), names)
            return {name: value[:0] for name, value in blank.items()}
        batch_size = int(min(batch_size, self.largest_batch(images.shape[1:])))
        results: dict[str, np.ndarray] = {}
        for start in range(0, len(images), batch_size):
            batch = checks.as_images(images[start : start + batch_size])
            if not self.built:
                self.build(batch.shape)
            outputs = self._infer(self._prepared(batch), tuple(names), len(batch) == batch_size)
            for name in names:
                value = to_numpy(outputs[name])
                if name not in results:
                    results[name] = np.empty((len(images), *value.shape[1:]), value.dtype)
                results[name][start : start + batch_size] = value
        return results
