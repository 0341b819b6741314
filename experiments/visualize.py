"""Draws the paper's figures for a run, and measures its equivariance.

Reconstructions, each capsule's own drawing, ranked support, sweeps of the top capsule's atoms,
win frequencies and boosts, classes by capsule, and, for digits, accuracy by transform.
For a framed model, also its search and the error of its poses.
"""

from absl import flags

from experiments.command import Command, Flags

COMMAND = Command("visualize", __doc__)
COMMAND.run_flags(several="Repeat the flag to compare runs, such as dense and sparse.")
COMMAND.data_flags("the run's own")
COMMAND.count_flag("examples", None, "Test images for the statistics. By default 1000.", least=10)
COMMAND.flag(
    flags.DEFINE_string, "output", None, "The folder. By default figures in the first run."
)


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments import files, outputs
    from experiments.gallery import DEFAULT_EXAMPLES, FILE_NAMES, Subject, draw_all
    from experiments.runs import Run, job_of

    runs = Run.from_flags(flags)
    examples = flags.examples or DEFAULT_EXAMPLES
    loaded = [run.load_data(flags) for run in runs]
    job = job_of("visualize", runs, [source for source, _ in loaded], flags, "step")
    output = outputs.folder_for(flags.output, runs[0].path("figures"), job, FILE_NAMES)
    subjects = [Subject(run, *each, examples) for run, each in zip(runs, loaded, strict=True)]
    with output.filling() as folder:
        measured = draw_all(subjects, folder)
        has_figures = files.names_in(folder) != ["equivariance.json"]
    for name, measures in measured.items():
        if "sweep_smoothness" in measures:
            print(
                f"{name}: smoothness of the sweeps, from 0 to 1: {measures['sweep_smoothness']:.2f}"
            )
        if scores := measures.get("linear_recovery_r2"):
            listed = ", ".join(f"{parameter} {score:.2f}" for parameter, score in scores.items())
            print(f"{name}: R² of a linear map from the top capsule: {listed}")
        for estimate, errors in measures.get("median_pose_error", {}).items():
            listed = ", ".join(f"{parameter} {error:.3g}" for parameter, error in errors.items())
            print(f"{name}: median pose error, {estimate}: {listed}")
    if has_figures:
        print(f"The figures are in {output.path}.")
    else:
        print(
            "There is nothing to draw. A model with no decoder has figures only for MNIST, "
            "trained with --pad=6."
        )


if __name__ == "__main__":
    COMMAND.run()
