"""Writes a run's encoder as a SavedModel that needs only TensorFlow.

It takes any number of float32 images [N, H, W, C] in [0, 1], as they are stored,
and brings them to the model as `encode` does:
  tf.saved_model.load(FOLDER)(images)["latent"]
"""

from absl import flags

from experiments.command import Command, Flags

COMMAND = Command("export", __doc__)
COMMAND.run_flags()
COMMAND.flag(flags.DEFINE_string, "output", None, "The folder. By default saved_model in the run.")


@COMMAND.main
def main(flags: Flags) -> None:
    from experiments import files, outputs
    from experiments.runs import Run, job_of
    from experiments.saved_model import export_encoder

    (run,) = Run.from_flags(flags)
    path = files.normalise(flags.output or run.path("saved_model"))
    job = job_of("export", [run], [], flags, "step")
    with outputs.Folder(path, job, has_pictures=False).checked().filling() as folder:
        export_encoder(run, folder)
    print(
        f"Wrote the encoder of step {run.progress.step} to {path}. "
        "It takes float32 [N, H, W, C] in [0, 1], of any size."
    )


if __name__ == "__main__":
    COMMAND.run()
