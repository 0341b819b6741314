"""Decides which classifier names the images, and tells the user how far to trust it."""

import dataclasses

import numpy as np
import scipy.stats

import data
from capsules import CodeClassifier
from data.errors import some
from experiments.cli.errors import UserError, note
from experiments.naming import advice, saved
from experiments.naming.answers import LISTED, NAMED_BY, Answers
from experiments.naming.saved import Saved
from experiments.runs.catalogue import Catalogue
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.runs.images import chosen_splits
from experiments.runs.run import Run, job_of
from experiments.storage import files, outputs

_MOST_CLASSES = 2000
_ENOUGH_LABELS = 5  # With fewer to a class, leaving one out loses much.


def predict(
    which: RunChoice, images: ImageChoice, split: str | None, classifier: str | None, output: str
) -> None:
    asks_for_fit = images.labels not in (None, "none")
    if asks_for_fit and classifier:
        raise UserError("--labels fits a new classifier, so leave --classifier out.")
    (run,) = Run.chosen(which)
    path = files.normalise(classifier) if classifier else saved.default_path(run)
    ready = Saved.read(path) if path and not asks_for_fit else None
    catalogue = Catalogue.open(run, _as_fitted(images, ready))
    is_asked = np.isin(catalogue.roles, list(chosen_splits(catalogue.source, split)))
    asked = catalogue if is_asked.all() else catalogue.take(np.flatnonzero(is_asked))
    choices = images.treatment | {"step": which.step, "split": split, "classifier": classifier}
    job = job_of("predict", [run], [catalogue.source], **choices)
    output = outputs.check_file(output, job, [".csv"])

    # A set whose own labels were used may have gained some. Any other's folders may be batches.
    is_its_source = ready and not classifier and ready.found_in == catalogue.source.dataset
    if ready and not (is_its_source and any(catalogue.labels)):
        ready.check_suits(run, str(path))
        note(f"Using {'the packaged classifier of digits' if ready.step is None else path}.")
        answers = _by_classifier(asked, ready)
    elif run.model.can_classify and not (asks_for_fit or ready):
        answers = _by_model(asked)
    else:
        answers = _by_labels(catalogue, are_found=images.labels in (None, "folders", "auto"))
        answers = answers.take(np.flatnonzero(is_asked))

    with outputs.writing(output, job) as draft:
        # Without a byte-order mark, Excel garbles any name that is not ASCII.
        files.write_csv(draft, answers.rows(), encoding="utf-8-sig")
    print(f"Wrote the classes of {len(asked):,} images to {output}.")


def _as_fitted(images: ImageChoice, ready: Saved | None) -> ImageChoice:
    if ready is None or ready.invert is None or images.invert is not None:
        return images
    return dataclasses.replace(images, invert=bool(ready.invert))


def _codes(catalogue: Catalogue) -> np.ndarray:
    return catalogue.outputs(["latent"])["latent"].reshape(len(catalogue), -1)


def _by_classifier(catalogue: Catalogue, ready: Saved) -> Answers:
    probabilities = ready.classifier.probabilities(_codes(catalogue))
    seen = catalogue.run.trained_images if ready.images is None else ready.images
    return _checked_against_labels(catalogue, ready.classifier.classes, probabilities, seen)


def _by_model(catalogue: Catalogue) -> Answers:
    run = catalogue.run
    scores = catalogue.outputs(["scores"])["scores"]
    names = run.config.data and run.config.data.class_names
    classes = np.array(names or np.arange(scores.shape[1]), str)
    # A model may have more class capsules than its data had classes.
    probabilities = run.model.probabilities_of(scores[:, : len(classes)])
    note("The run names the images itself. Its confidences are not calibrated.")
    return _checked_against_labels(catalogue, classes, probabilities, run.trained_images)


def _checked_against_labels(
    catalogue: Catalogue, classes: np.ndarray, probabilities: np.ndarray, seen: np.ndarray | None
) -> Answers:
    """Scores any labels that the set has, but for those of the `seen` images."""
    answers = Answers(catalogue.names, classes, probabilities, np.full(len(catalogue), -1))
    known = set(classes)
    testable = np.flatnonzero([label in known for label in catalogue.labels])
    if strangers := sorted(set(catalogue.labels) - known - {""}):
        note(
            f"These labels are no class of the classifier: {some(strangers)}. "
            "To fit one to them, give --labels=auto."
        )
    if seen is not None and len(testable):
        testable = testable[~np.isin(data.identities(catalogue.stored.take(testable)), seen)]
        if len(testable):
            is_right = classes[answers.chosen[testable]] == catalogue.labels[testable]
            print(f"Accuracy on {_share(is_right, 'labelled images that it has not seen')}.")
    return answers


def _by_labels(catalogue: Catalogue, are_found: bool) -> Answers:
    run, labelled = catalogue.run, np.flatnonzero(catalogue.labels != "")
    labels = catalogue.labels[labelled].astype(str)
    _check_classes(catalogue, sorted(set(labels)))
    codes = _codes(catalogue)
    classifier, left_out = CodeClassifier.fit(codes[labelled], labels)
    probabilities, given = classifier.probabilities(codes), np.full(len(codes), -1)
    probabilities[labelled], given[labelled] = left_out, np.searchsorted(classifier.classes, labels)
    answers = Answers(catalogue.names, classifier.classes, probabilities, given)

    print(
        f"Fitted a classifier to {len(labels):,} labels of {len(classifier.classes):,} classes "
        f"(γ = {classifier.gamma:.3g}, λ = {classifier.ridge:g})."
    )
    _report_on_labels(answers)
    if len(rest := np.flatnonzero(given < 0)):
        wanted = advice.worth_labelling(codes[rest], probabilities[rest], LISTED)
        print(f"\nMost worth labelling next:\n{answers.listing(rest[wanted])}")

    fitted = Saved(
        classifier,
        model=run.model.weights_digest(),
        step=run.progress.step,
        images=data.identities(catalogue.stored.take(labelled)),
        found_in=catalogue.source.dataset if are_found else "",
        invert=catalogue.preprocessing.invert,
    )
    _save(run, fitted)
    return answers


def _save(run: Run, classifier: Saved) -> None:
    try:
        path = classifier.write(run)
    except UserError as error:  # A read-only run can still name the images.
        note(f"The classifier is not saved. {error}")
        return
    if run.reads_handwriting:
        needed = f"--pretrained, --classifier={path} and"
    else:
        needed = f"--pretrained={run.pretrained} and" if run.pretrained else "only"
    print(f"\nSaved the classifier as {path}. Other images need {needed} --dataset.")


def _check_classes(catalogue: Catalogue, classes: list[str]) -> None:
    name = catalogue.source.name
    if NAMED_BY in catalogue.columns:
        raise UserError(
            f"The table has a column {NAMED_BY}, so some of its classes may be our own guesses. "
            "Delete the rows that you have not checked, and then that column."
        )
    if not classes:
        raise UserError(
            f"{name} has no labels, and {catalogue.run.folder} has no classifier yet. Give "
            "--labels a CSV of file,class for some images. `explore` helps you to make one."
        )
    if len(classes) == 1:
        raise UserError(f"Every label of {name} is {classes[0]}. Label some of another class too.")
    if len(classes) > _MOST_CLASSES:
        raise UserError(
            f"{name} has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. "
            "Check --label_column, or fit your own classifier to the codes from `encode`."
        )


def _report_on_labels(answers: Answers) -> None:
    tested = np.flatnonzero((answers.given >= 0) & ~np.isnan(answers.probabilities[:, 0]))
    if not len(tested):
        print("With one label a class nothing can be tested, and the confidences are guesses.")
        return
    left_out, labels = answers.probabilities[tested], answers.given[tested]
    is_right = left_out.argmax(axis=1) == labels
    print(f"Cross-validated accuracy on {_share(is_right, 'labels, each left out in turn')}.")
    sizes = np.bincount(answers.given[answers.given >= 0])
    if len(scarce := answers.classes[sizes < _ENOUGH_LABELS]):
        print(
            f"These classes have under {_ENOUGH_LABELS} labels, so accuracy and confidences may "
            f"read low: {some(list(scarce))}."
        )
    if len(doubted := advice.doubtful(left_out, labels)):
        print(f"\nLabels that look wrong:\n{answers.listing(tested[doubted])}")
    else:
        print("No label looks wrong.")


def _share(is_right: np.ndarray, what: str) -> str:
    low, high = scipy.stats.binomtest(is_right.sum(), len(is_right)).proportion_ci(method="wilson")
    return (
        f"{len(is_right):,} {what}: {is_right.mean():.2%} "
        f"(95% interval {100 * low:.1f}–{100 * high:.1f})"
    )
