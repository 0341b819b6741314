"""What a stored run lets a later command change."""

import dataclasses

from data import Reading
from experiments.cli.errors import UserError
from experiments.runs.config import FREE_HPARAMS, RunConfig


def continued(
    folder: str, stored: RunConfig, wanted: RunConfig, given: set[str], is_named: bool
) -> RunConfig:
    """The stored run with its new length, unless the command contradicts it.

    Only choices are compared, so a run outlives a change to a preset. In a folder that the
    user did not name, a choice that the command no longer makes is a contradiction too.
    """
    assert stored.data is not None and wanted.data is not None
    choices = {"mode", "preset", *wanted.chosen, *([] if is_named else stored.chosen)}
    old, new = stored.settings, wanted.settings
    differences = [
        f"{name} is {old[name]} there and {new[name]} here"
        for name in old
        if name in choices and name in new and old[name] != new[name]
    ]
    if stored.data.fingerprint != wanted.data.fingerprint:
        differences.append(
            f"the training images (--dataset), or the way they are read, differ: "
            f"{stored.data.description} there and {wanted.data.description} here"
        )
    if differences:
        raise UserError(
            f"{folder} holds a run with other settings: {'; '.join(differences)}.\n"
            "Repeat its settings to resume it, or choose another --run_dir."
        )
    lengths = {"max_steps", "save_step", "keep_every"} & (
        given if is_named else given | {"max_steps"}
    )
    free = {name: wanted.hparams[name] for name in FREE_HPARAMS if name in wanted.chosen}
    if "max_steps" in lengths:
        free |= _schedule_for(stored, wanted)
    return dataclasses.replace(
        stored,
        hparams=stored.hparams | free,
        data=dataclasses.replace(
            stored.data,
            dataset=wanted.data.dataset,
            data_dir=wanted.data.data_dir,
            reading=_moved(stored.data.reading, wanted.data.reading),
        ),
        **{name: getattr(wanted, name) for name in lengths},
    )


def _moved(stored: Reading | None, wanted: Reading | None) -> Reading | None:
    """The stored reading, for images and a table of labels that may lie elsewhere now."""
    if stored is None or wanted is None:
        return stored
    return wanted if wanted.classes else stored.updated(place=wanted.place)


def _schedule_for(stored: RunConfig, wanted: RunConfig) -> dict[str, int]:
    """The stored run's `decay_steps`, if it is to follow the new length."""
    is_chosen = "decay_steps" in (*stored.chosen, *wanted.chosen)
    if is_chosen or not stored.recipe.spans_run:
        return {}
    span = stored.hparams["decay_steps"]
    # In format 1 the schedule is the preset's, whatever the length. It stays until it is outgrown.
    is_outgrown = wanted.max_steps > max(span, stored.max_steps)
    return {"decay_steps": wanted.max_steps} if span == stored.max_steps or is_outgrown else {}
