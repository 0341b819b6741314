"""From `train`'s flags, and any run already in the folder, to a checked configuration."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import psutil

import capsules
import data
from capsules.group.hparams import DIGIT_SIDE, GroupHParams
from experiments import files, run_input, runs
from experiments.checkpoints import Checkpoints
from experiments.command import Flags
from experiments.config import FREE_HPARAMS, DataRecord, RunConfig, all_hparams
from experiments.errors import UserError, blame_settings
from experiments.modes import MODES, PRESETS
from experiments.overrides import parse_overrides, parse_size

# The flags that decide a run's numbers, and so cannot change on the way.
_FIXED_FLAGS = (
    *("mode", "preset", "seed", "batch_size", "precision", "optimizer", "validate"),
    *("image_size", "pad", "shift", "invert"),
)
_RUNTIME_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class Plan:
    folder: str
    config: RunConfig
    source: data.Source


def plan_run(flags: Flags) -> Plan:
    """Decides what to train. It reads the data and the folder, and writes nothing."""
    given = {name for name in flags if flags[name].present}
    folder = None if flags.run_dir is None else files.normalise(flags.run_dir)
    stored = runs.read_config(folder) if folder else None
    is_named = stored is not None
    if stored is not None and stored.data is None:
        raise UserError(
            f"{folder} holds an imported model, which has no training to resume. "
            "Choose another --run_dir."
        )

    # A run that the user names supplies whatever the flags leave out.
    settings: dict[str, Any] = {name: flags[name].value for name in _FIXED_FLAGS}
    dataset, data_dir = flags.dataset, flags.data_dir
    if stored is not None and stored.data is not None:
        for name in {"mode", "preset", "seed"} - given:
            settings[name] = getattr(stored, name)
        if "validate" not in given:
            settings["validate"] = stored.data.validate
        if dataset in (None, stored.data.dataset):
            run_input.check_data_is_there(str(folder), stored.data)
            dataset, data_dir = stored.data.dataset, data_dir or stored.data.data_dir

    mode, preset = MODES[settings["mode"]], PRESETS[settings["preset"]]
    if settings["preset"] not in mode.sizes:
        raise UserError(
            f"--mode={settings['mode']} has no --preset={settings['preset']}. "
            f"Choose from {', '.join(mode.sizes)}."
        )
    model = preset.model or mode.model
    hparams = {**mode.sizes[settings["preset"]], **mode.hparams}
    overrides = parse_overrides(
        "hparams_override", flags.hparams_override, all_hparams(model, hparams)
    )
    with blame_settings():  # Before the wait for the data.
        unsupervised = getattr(capsules, model)(**hparams | overrides).num_classes is None
    load = functools.partial(
        data.load,
        dataset,
        data_dir,
        validate=settings["validate"],
        seed=settings["seed"],
        download=flags.download,
    )
    source = load(unsupervised=unsupervised)
    if mode.classes_setting and source.class_names:
        hparams[mode.classes_setting] = len(source.class_names)
    if folder is None:
        folder = runs.default_folder(settings["mode"], settings["preset"], source, settings["seed"])
        folder += "-validate" if settings["validate"] else ""
        stored = runs.read_config(folder)
    record = stored.data if stored and Checkpoints(folder).exist() else None
    if record and record.fingerprint != source.trained_on.fingerprint:
        unsupervised = record.unsupervised  # A stored run keeps its split.
        source = load(unsupervised=unsupervised)

    preprocessing = _preprocessing(source, settings, stored if is_named else None)
    max_steps = flags.max_steps or preset.max_steps
    if settings["preset"] in mode.spanning:
        hparams["decay_steps"] = max_steps
    hparams |= _suited(all_hparams(model, hparams | overrides), settings["preset"], preprocessing)
    config = RunConfig(
        mode=settings["mode"],
        preset=settings["preset"],
        model=model,
        hparams=all_hparams(model, hparams | overrides),
        data=DataRecord.of(source, settings["validate"], unsupervised),
        preprocessing=preprocessing,
        seed=settings["seed"],
        batch_size=settings["batch_size"] or preset.batch_size,
        max_steps=max_steps,
        save_step=flags.save_step or preset.save_step,
        keep_every=flags.keep_every or 0,
        precision=settings["precision"],
        optimizer=settings["optimizer"],
        chosen=sorted((given & set(_FIXED_FLAGS)) | set(overrides)),
    )
    if stored is not None:
        try:
            config = _continued(folder, stored, config, given, is_named)
        except UserError:
            if Checkpoints(folder).exist():  # With nothing saved, other settings lose nothing.
                raise
    _check_fits(config, source)
    return Plan(folder, config, source)


def _preprocessing(
    source: data.Source, settings: dict[str, Any], named_run: RunConfig | None
) -> data.Preprocessing:
    size = parse_size(settings["image_size"])
    if size is None and named_run is not None and "image_size" in named_run.chosen:
        size = named_run.preprocessing.crop or named_run.preprocessing.size
    return data.Preprocessing.for_source(
        source,
        image_size=size,
        pad=MODES[settings["mode"]].pad if settings["pad"] is None else settings["pad"],
        shift=settings["shift"],
        invert=bool(settings["invert"]),
    )


def _suited(hparams: dict[str, Any], preset: str, preprocessing: data.Preprocessing) -> dict:
    """The defaults that follow from the other settings and from the images."""
    suited: dict[str, Any] = {}
    if preset == "tiny" and (layers := hparams.get("num_latent_layers", 1)) > 1:
        # A short run cannot learn through several full masks, so they share one's steepness.
        suited["mask_gamma"] = hparams["mask_gamma"] / layers
    is_unscaled = preprocessing.digits and preprocessing.size == preprocessing.source_size
    if "window" in hparams and is_unscaled and preprocessing.input_shape == (40, 40, 1):
        # The rest is room for shifts, which the window undoes.
        suited["window"] = GroupHParams(**hparams).window_around(DIGIT_SIDE)
    return suited


def _continued(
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
            f"the training images (--dataset) differ: {stored.data.description} there and "
            f"{wanted.data.description} here"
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
            stored.data, dataset=wanted.data.dataset, data_dir=wanted.data.data_dir
        ),
        **{name: getattr(wanted, name) for name in lengths},
    )


def _schedule_for(stored: RunConfig, wanted: RunConfig) -> dict[str, int]:
    """The stored run's `decay_steps`, if it is to follow the new length."""
    is_chosen = "decay_steps" in (*stored.chosen, *wanted.chosen)
    if is_chosen or stored.preset not in MODES[stored.mode].spanning:
        return {}
    span = stored.hparams["decay_steps"]
    # In format 1 the schedule is the preset's, whatever the length. It stays until it is outgrown.
    is_outgrown = wanted.max_steps > max(span, stored.max_steps)
    return {"decay_steps": wanted.max_steps} if span == stored.max_steps or is_outgrown else {}


def available_memory() -> int:
    """The machine's memory, or the container's share of it."""
    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if Path(path).is_file() and (text := Path(path).read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def _check_fits(config: RunConfig, source: data.Source) -> None:
    """Refuses a model that the labels or the memory cannot serve, before it is allocated."""
    model = config.new_model()
    if model.num_classes is not None:
        if source.class_names is None or source.train.labels is None:
            raise UserError(
                f"--mode={config.mode} needs labels with these settings, and {source.name} has "
                "none. Use --mode=sparse, or give labelled data."
            )
        if source.labels_are_identifiers:
            raise UserError(
                f"Most images of {source.name} have a label of their own, so its labels are "
                "identifiers and no classes. Use --mode=sparse, or label them by class."
            )
        if model.num_classes < len(source.class_names):
            raise UserError(
                f"The model has {model.num_classes} outputs for {len(source.class_names)} "
                "classes. Raise their number in --hparams_override, or leave it unset."
            )
    shape = config.preprocessing.input_shape
    try:
        with blame_settings():
            needed = _RUNTIME_BYTES + model.training_bytes(shape, config.batch_size)
    except UserError as error:
        raise UserError(f"{error} See --pad, --image_size and --hparams_override.") from error
    if needed > (available := available_memory()):
        raise UserError(
            f"Batches of {config.batch_size} images of {shape[0]}×{shape[1]} need about "
            f"{needed / 2**30:.0f} GB of memory, and there are {available / 2**30:.0f} GB. "
            "Lower --image_size or --batch_size, or use --preset=small."
        )
