"""Trains and measures the variants of a study, and writes its rows, its table and its plot."""

import dataclasses
from collections.abc import Sequence

import data
from capsules import SparseCaps
from experiments.cli.errors import UserError, note
from experiments.families.registry import family_for
from experiments.probing import plots
from experiments.reporting.tables import aligned, differences
from experiments.research import spreads
from experiments.research.layer_measures import measure_layers
from experiments.research.studies import Study
from experiments.research.variants import Variant
from experiments.runs.images import open_images
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier
from experiments.scoring.evaluation import Evaluator
from experiments.scoring.protocols import Protocols, Sampling, can_transform
from experiments.scoring.result import Row
from experiments.storage import files, outputs
from experiments.training.planning import plan_run
from experiments.training.request import Request
from experiments.training.trainer import Diverged, trained

_LAYER_IMAGES = 10_000
_MOST_UNSAVED_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How the studies of one command are run.

    Attributes:
        base: What each run is asked for, unless its variant says otherwise.
        folder: It takes the runs and the results.
        job: More seeds, values or steps are the same job: the runs keep every row they have had.
        protocols: By default, those that suit each run's images.
    """

    base: Request
    seeds: Sequence[int]
    sampling: Sampling
    folder: str
    job: outputs.Job
    protocols: Sequence[str] = ()

    def carry_out(self, studies: Sequence[Study]) -> None:
        names = [f"{study.name}.{kind}" for study in studies for kind in ("json", "csv", "png")]
        output = outputs.Folder(self.folder, self.job, names).checked()
        for study in studies:
            for variant in study.variants:
                self._check(study, variant)
        reports = [self._report(study, output) for study in studies]
        print("", *reports, sep="\n\n")

    def _request(self, study: Study, variant: Variant, seed: int) -> Request:
        request = dataclasses.replace(self.base, seed=seed, **variant.flags)
        mode, size = request.mode or "sparse", str(request.preset)
        preset = family_for(mode, size).modes[mode].presets[size]
        steps = request.max_steps or preset.max_steps
        # Where the schedule spans the run, an extended run is not the equal of a new one.
        name = variant.folder + f"-{steps}steps" * preset.spans_run
        return dataclasses.replace(
            request,
            mode=mode,
            hparams=(study.tiny_hparams if size == "tiny" else {}) | variant.hparams,
            max_steps=steps,
            save_step=min(_MOST_UNSAVED_STEPS, max(1, steps // 3)),
            run_dir=files.join(
                self.folder, f"{name}-seed{seed}" + "-validate" * bool(request.validate)
            ),
        )

    def _check(self, study: Study, variant: Variant) -> None:
        """Finds a wrong value before the others have spent their hours."""
        try:
            plan = plan_run(self._request(study, variant, self.seeds[0]))
            if variant.features == "masked" and not plan.config.new_model().sparse_masks():
                raise UserError("This model has no mask.")
            protocols = self._protocols(plan.source, plan.config.preprocessing)
            for name in self._names(protocols):
                protocols.task(name)
        except UserError as error:
            raise UserError(f"{variant.name}: {error}") from error

    def _protocols(self, source: data.Source, preprocessing: data.Preprocessing) -> Protocols:
        return Protocols(source, preprocessing, self.sampling, allow_real=False)

    def _names(self, protocols: Protocols) -> Sequence[str]:
        is_warpable = can_transform(protocols.source, protocols.preprocessing)
        return self.protocols or (("mnist", "affine") if is_warpable else protocols.defaults())

    def _report(self, study: Study, output: outputs.Folder) -> str:
        seeds = self.seeds
        rows = [self._row(study, variant, seed) for variant in study.variants for seed in seeds]
        scored = [row for row in rows if "accuracy" in row]
        if not scored:
            raise UserError("Every run diverged. Try a lower learning_rate.")
        with output.filling() as draft, plots.styled():
            stem = files.join(draft, study.name)
            files.write_json(f"{stem}.json", rows)
            files.write_csv(f"{stem}.csv", spreads.sheet(rows))
            plots.save(spreads.figure(study, rows), draft, f"{study.name}.png")
        stem = files.join(self.folder, study.name)
        settings = differences(
            {row["variant"]: row for row in scored}, besides=["seed", *study.axes]
        )
        return (
            f"{aligned(spreads.table(study, rows))}{settings}\n\n"
            f"Accuracy is in per cent, as the mean{' ± standard deviation' * bool(seeds[1:])} over "
            f"the seeds, on {spreads.images_of(rows)}.\n"
            f"The table is {stem}.csv, its plot {stem}.png, and each run's row is in {stem}.json."
        )

    def _row(self, study: Study, variant: Variant, seed: int) -> Row:
        request = self._request(study, variant, seed)
        row = {"variant": variant.name, "settings": variant.settings}
        try:
            run = trained(request)
        except Diverged as error:  # That is a result too, and the other runs go on.
            note(f"{variant.name}, seed {seed}: {error}")
            return row | {"run": request.run_dir, "seed": seed, "diverged": str(error)}
        if run.progress.step != (wanted := request.max_steps):
            raise UserError(
                f"{run.folder} is at step {run.progress.step}, past --max_steps={wanted}. "
                "Raise that, or choose another --output."
            )
        sizes = self.sampling.train_size, self.sampling.test_size
        parts = [variant.features, *self.protocols, *sizes]
        path = run.path("evaluation", f"study-{'-'.join(map(str, parts))}-step-{wanted}.json")
        if not files.exists(path) or "chance" not in files.read_json(path):
            files.write_json(path, self._measure(run, variant.features))
        return row | files.read_json(path)

    def _measure(self, run: Run, features: str) -> Row:
        source, preprocessing = open_images(run)
        protocols = self._protocols(source, preprocessing)
        # Codes differ in scale between variants, and upstream chose its γ for one of them.
        evaluator = Evaluator(run, source, Classifier(gamma="scale"))
        scored = {
            name: next(evaluator.results(protocols.task(name), [features])).row()
            for name in self._names(protocols)
        }
        first = next(iter(scored.values()))
        kept = ("train_size", "test_size", "reconstruction_error")
        row = run.provenance() | {name: first[name] for name in kept if name in first}
        row["accuracy"] = {name: each["accuracy"] for name, each in scored.items()}
        row["chance"] = {name: each["chance"] for name, each in scored.items()}
        if type(run.model) is SparseCaps and run.model.can_decode:
            # Capsules specialise by position, so only shifted digits show whether all are used.
            count = min(first["test_size"], _LAYER_IMAGES)
            shifted = data.training_arrays(source.test, preprocessing, batch_size=count, seed=0)
            row["layers"] = measure_layers(run.model, next(shifted)["images"])
        return row
