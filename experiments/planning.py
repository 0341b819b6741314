"""From `train`'s flags, and any run already in the folder, to a checked configuration."""

import dataclasses
from pathlib import Path
from typing import Any

import psutil

import data
from experiments import files, runs
from experiments.checkpoints import Checkpoints
from experiments.command import Flags
from experiments.config import DataRecord, RunConfig, all_hparams
from experiments.errors import UserError, blame_settings
from experiments.modes import MODES, PRESETS
from experiments.overrides import parse_overrides, parse_size

# The flags that decide a run's numbers, and so cannot change on the way.
_FIXED_FLAGS = (
    *("mode", "preset", "seed", "batch_size", "precision", "optimizer", "validate"),
    *("image_size", "pad", "shift", "invert"),
)
# Model settings that leave the numbers alone.
_FREE_HPARAMS = ("implementation", "verbose")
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
            runs.check_data_is_there(str(folder), stored.data)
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
    all_hparams(model, hparams | overrides)  # Before the wait for the data.
    source = data.load(
        dataset,
        data_dir,
        validate=settings["validate"],
        seed=settings["seed"],
        download=flags.download,
    )
    if mode.classes_setting and source.class_names:
        hparams[mode.classes_setting] = len(source.class_names)
    if folder is None:
        folder = runs.default_folder(settings["mode"], settings["preset"], source, settings["seed"])
        folder += "-validate" if settings["validate"] else ""
        stored = runs.read_config(folder)

    preprocessing = _preprocessing(source, settings, stored if is_named else None)
    config = RunConfig(
        mode=settings["mode"],
        preset=settings["preset"],
        model=model,
        hparams=all_hparams(model, hparams | overrides),
        data=DataRecord.of(source, settings["validate"]),
        preprocessing=preprocessing,
        seed=settings["seed"],
        batch_size=settings["batch_size"] or preset.batch_size,
        max_steps=flags.max_steps or preset.max_steps,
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
            if Checkpoints(folder).paths():  # With nothing saved, other settings lose nothing.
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


def _fixed_values(config: RunConfig) -> dict[str, Any]:
    """What each flag or model setting comes to in this configuration."""
    preprocessing = config.preprocessing
    return {
        **{name: getattr(config, name) for name in _FIXED_FLAGS if hasattr(config, name)},
        **{name: getattr(preprocessing, name) for name in ("pad", "shift", "invert")},
        "image_size": preprocessing.crop or preprocessing.size,
        "validate": config.data and config.data.validate,
        **{name: value for name, value in config.hparams.items() if name not in _FREE_HPARAMS},
    }


def _continued(
    folder: str, stored: RunConfig, wanted: RunConfig, given: set[str], is_named: bool
) -> RunConfig:
    """The stored run with its new length, unless the command contradicts it.

    Only choices are compared, so a run outlives a change to a preset. In a folder that the
    user did not name, a choice that the command no longer makes is a contradiction too.
    """
    assert stored.data is not None and wanted.data is not None
    choices = {"mode", "preset", *wanted.chosen, *([] if is_named else stored.chosen)}
    old, new = _fixed_values(stored), _fixed_values(wanted)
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
    free = {name: wanted.hparams[name] for name in _FREE_HPARAMS if name in wanted.chosen}
    return dataclasses.replace(
        stored,
        hparams=stored.hparams | free,
        data=dataclasses.replace(
            stored.data, dataset=wanted.data.dataset, data_dir=wanted.data.data_dir
        ),
        **{name: getattr(wanted, name) for name in lengths},
    )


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
