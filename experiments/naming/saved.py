"""The classifier that a run keeps, so that later images need no labels."""

import dataclasses
import io
import itertools

import numpy as np

from capsules import CodeClassifier, pretrained
from data.errors import reason
from experiments.cli.errors import UserError, note
from experiments.runs.checkpoints import DAMAGE
from experiments.runs.run import Run
from experiments.storage import files

NAME = "classifier.npz"


@dataclasses.dataclass(frozen=True)
class Saved:
    """A classifier, and where it comes from. The packaged one says only `model`.

    Attributes:
        model: The `weights_digest` of the model whose codes it takes.
        images: The `data.identities` of the images whose labels it has seen.
        found_in: The set whose own labels those were. Empty if they were given as a table.
        invert: Whether those images were inverted, as later ones then are by default.
    """

    classifier: CodeClassifier
    model: str
    step: int | None = None
    images: np.ndarray | None = None
    found_in: str = ""
    invert: bool | None = None

    @classmethod
    def read(cls, path: str) -> "Saved":
        try:
            content = files.read_bytes(path)
            with np.load(io.BytesIO(content)) as stored:
                names = [field.name for field in dataclasses.fields(cls) if field.name in stored]
                origin = {name: stored[name][()] for name in names}
            return cls(CodeClassifier.load(io.BytesIO(content)), **origin)
        except (*DAMAGE, TypeError) as error:
            raise UserError(
                f"Cannot read {path} as a classifier ({reason(error)}). Give --labels to fit one."
            ) from error

    def check_suits(self, run: Run, path: str) -> None:
        if self.model != run.model.weights_digest():
            is_older = self.step not in (None, run.progress.step) and not run.pretrained
            raise UserError(
                f"{path} was fitted to the codes of another model, or of another step. "
                f"Give --labels to fit one to these{f', or try --step={self.step}' * is_older}."
            )

    def write(self, run: Run) -> str:
        """Returns its path. An earlier one is kept, unless this one has seen all that it saw."""
        path = run.path(NAME)
        files.claim_folder(run.folder)
        if files.exists(path) and not self._supersedes(path):
            others = (run.path(f"classifier-{number}.npz") for number in itertools.count(1))
            kept = next(itertools.filterfalse(files.exists, others))
            with files.writing(kept) as draft, open(draft, "wb") as file:
                file.write(files.read_bytes(path))
            note(f"The earlier classifier is kept. --classifier={kept} picks it.")
        origin = {name: value for name, value in vars(self).items() if name != "classifier"}
        with files.writing(path) as draft:
            self.classifier.save(draft, **origin)
        return path

    def _supersedes(self, path: str) -> bool:
        try:
            earlier = Saved.read(path)
        except UserError:
            return False
        if earlier.images is None or self.images is None:
            return False
        has_its_images = set(earlier.images) <= set(self.images)
        return has_its_images and set(earlier.classifier.classes) <= set(self.classifier.classes)


def default_path(run: Run) -> str | None:
    """The packaged reader of digits stays one, whatever else has been fitted to its codes."""
    if run.reads_handwriting:
        return str(pretrained.CLASSIFIER_FILE)
    return run.path(NAME) if files.exists(run.path(NAME)) else None
