"""From a request, and any run already in the folder, to a checked configuration."""

import dataclasses

import data
from data.loading import name_of
from experiments.cli.errors import UserError, blame_settings
from experiments.cli.overrides import check_names
from experiments.families.family import Family
from experiments.families.registry import SETTING_FLAGS, default_preset, family_for
from experiments.families.settings import all_hparams, hparams_for_run
from experiments.runs import folders
from experiments.runs.checkpoints import Checkpoints
from experiments.runs.config import DataRecord, RunConfig
from experiments.runs.images import check_data_is_there
from experiments.storage import files
from experiments.training.feasibility import check_fits
from experiments.training.request import DEFAULTS, Request
from experiments.training.resuming import continued

# The flags that decide a run's numbers, and so cannot change on the way.
_FIXED_FLAGS = (
    *("mode", "preset", "seed", "batch_size", "precision", "optimizer", "validate"),
    *("image_size", "keep_proportions", "pad", "shift", "invert"),
)


@dataclasses.dataclass(frozen=True)
class Plan:
    folder: str
    config: RunConfig
    source: data.Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Wish(Request):
    """A request in which each of the `DEFAULTS` has been decided."""

    mode: str
    preset: str
    seed: int
    precision: str
    validate: bool


def plan_run(request: Request, host_share: float = 1) -> Plan:
    """Decides what to train. It reads the data and the folder, and writes nothing.

    `host_share` is how much of each batch must fit in this machine's main memory.
    """
    folder = None if request.run_dir is None else files.normalise(request.run_dir)
    named = stored = folders.read_config(folder) if folder else None
    wish = _completed(request, str(folder), named)
    family = family_for(wish.mode, wish.preset)
    hparams = family.modes[wish.mode].hparams_under(wish.preset) | wish.hparams
    known = [name for name in all_hparams(family, {}) if name not in family.idle_settings]
    if foreign := sorted(set(wish.hparams) & set(SETTING_FLAGS) - set(known)):
        raise UserError(f"--mode={wish.mode} has no --{foreign[0]}. Leave it out.")
    check_names("hparams_override", wish.hparams, known)
    with blame_settings():  # Before the wait for the data.
        unsupervised = family.model_class(**hparams).num_classes is None

    # A stored run says how its files are read, so its folder is found first where that can be.
    source = None if wish.dataset else _load(wish, unsupervised)
    if folder is None:
        name = source.name if source else name_of(str(wish.dataset), wish.data_dir)
        folder = folders.default_folder(wish.mode, wish.preset, name, wish.seed)
        folder += "-validate" if wish.validate else ""
        stored = folders.read_config(folder)
    record = stored.data if stored and Checkpoints(folder).exist() else None
    unsupervised = record.unsupervised if record else unsupervised  # A stored run keeps its split.
    source = source or _load(wish, unsupervised, record)

    chosen = sorted((request.given & set(_FIXED_FLAGS)) | set(request.hparams))
    config = _new_config(family, wish, source, unsupervised, chosen)
    if stored is not None:
        try:
            config = continued(folder, stored, config, request.given, named is not None)
        except UserError:
            if Checkpoints(folder).exist():  # With nothing saved, other settings lose nothing.
                raise
    check_fits(config, source, host_share)
    return Plan(folder, config, source)


def _load(wish: _Wish, unsupervised: bool, record: DataRecord | None = None) -> data.Source:
    like = record.like if record else None
    if record and like and record.class_names is None:
        like = like.updated(labels="none")  # Labels that have been added since change nothing.
    return data.load(
        wish.dataset,
        wish.data_dir,
        validate=wish.validate,
        seed=wish.seed,
        download=wish.download,
        unsupervised=unsupervised,
        like=like,
        **wish.said,
    )


def _completed(request: Request, folder: str, named: RunConfig | None) -> _Wish:
    """The request, with what it leaves out taken from the run that it names, or the defaults."""
    fallbacks = dict(DEFAULTS)
    if named is not None:
        if named.data is None:
            raise UserError(
                f"{folder} holds an imported model, which has no training to resume. "
                "Choose another --run_dir."
            )
        inherited = {"mode", "preset", "seed", "validate"} | ({"image_size"} & set(named.chosen))
        fallbacks |= {name: named.settings[name] for name in inherited}
        if request.dataset in (None, named.data.dataset):
            check_data_is_there(folder, named.data)
            data_dir = request.data_dir or named.data.data_dir
            request = dataclasses.replace(request, dataset=named.data.dataset, data_dir=data_dir)
    fallbacks.setdefault("preset", default_preset(request.mode or fallbacks["mode"]))
    missing = {name: value for name, value in fallbacks.items() if name not in request.given}
    return _Wish(**vars(request) | missing)


def _new_config(
    family: Family, wish: _Wish, source: data.Source, unsupervised: bool, chosen: list[str]
) -> RunConfig:
    mode = family.modes[wish.mode]
    preset = mode.presets[wish.preset]
    preprocessing = family.preprocessing(
        source,
        all_hparams(family, mode.hparams_under(wish.preset) | wish.hparams),
        image_size=wish.image_size,
        pad=family.pad if wish.pad is None else wish.pad,
        shift=wish.shift,
        invert=bool(wish.invert),
        keep_proportions=wish.keep_proportions,
    )
    max_steps = wish.max_steps or preset.max_steps
    return RunConfig(
        mode=wish.mode,
        preset=wish.preset,
        model=family.model,
        hparams=hparams_for_run(
            family, wish.mode, wish.preset, wish.hparams, max_steps, source, preprocessing
        ),
        data=DataRecord.of(source, wish.validate, unsupervised),
        preprocessing=preprocessing,
        seed=wish.seed,
        batch_size=wish.batch_size or preset.batch_size,
        max_steps=max_steps,
        save_step=wish.save_step or preset.save_step,
        keep_every=wish.keep_every or 0,
        precision=wish.precision,
        optimizer=wish.optimizer or preset.optimizer,
        chosen=chosen,
    )
