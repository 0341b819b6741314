"""Scores a run by fitting a classifier to its codes.

Protocols, as (fitted on → scored on):
  mnist   training digits → test digits
  paper   transformed test digits → further transformed test digits
  affine  transformed training digits → transformed test digits
  strict  untransformed training digits → transformed test digits
  own     the training images of any data set → its test images
  right_angles, rotated  as own, with the test images at all four right angles or at random ones
Transformed digits are the real affNIST where it is found, and else generated affine MNIST.
"""

from absl import flags

from experiments.command import Command, Flags, chosen, note
from experiments.errors import UserError

PROTOCOLS = ("mnist", "paper", "affine", "strict", "own", "right_angles", "rotated")
FEATURES = (
    *("latent", "masked", "pixels", "centred_pixels", "untrained"),
    *("framed_pixels", "framed_edges"),
)
# The flags that change a result without showing in its file's name.
_SETTINGS = (
    *("svm_hparams_override", "logistic_hparams_override", "all_cases"),
    *("train_size", "test_size", "labels_per_class"),
)

COMMAND = Command("svm_eval", __doc__)
_flag, _count = COMMAND.flag, COMMAND.count_flag

COMMAND.run_flags(several="Repeat the flag to score an ensemble.")
_flag(
    flags.DEFINE_multi_string,
    "protocol",
    None,
    "One or more, with commas. By default mnist,paper for MNIST, and own for other data.",
)
_flag(
    flags.DEFINE_multi_string,
    "features",
    "latent",
    "One or more, with commas: the codes latent or masked, and the controls pixels, "
    "centred_pixels, untrained and, for a framed model, framed_pixels and framed_edges.",
)
_flag(
    flags.DEFINE_enum,
    "classifier",
    "svm",
    ["svm", "logistic", "clusters"],
    "What to fit. clusters uses the labels only to name the clusters that it has found.",
)
_flag(
    flags.DEFINE_string,
    "svm_hparams_override",
    None,
    "Changes to C=100,tol=0.001 and gamma: 0.1 for the paper's codes of MNIST, and else scale.",
)
_flag(flags.DEFINE_string, "logistic_hparams_override", None, "Changes to C=100,tol=0.001.")
_count("train_size", None, "Fit on at most this many images.", least=2)
_count("test_size", None, "Score at most this many images.")
_count("labels_per_class", None, "Fit on this many images of each class.")
_flag(flags.DEFINE_bool, "all_cases", False, "Score affine and strict on 32 warps of each digit.")
COMMAND.data_flags("the run's own")
_flag(flags.DEFINE_string, "affnist_dir", None, "Where the real affNIST is. By default --data_dir.")
_flag(flags.DEFINE_string, "output", None, "Also write the rows to this JSON file.")


@COMMAND.main
def main(flags: Flags) -> None:
    import data
    from experiments import outputs, reports
    from experiments.classifiers import Classifier
    from experiments.evaluation import Evaluator, ensembles
    from experiments.protocols import Protocols
    from experiments.runs import Run, job_of

    protocol_names = chosen(flags, "protocol", PROTOCOLS)
    features = chosen(flags, "features", FEATURES)
    overrides = {"svm": flags.svm_hparams_override, "logistic": flags.logistic_hparams_override}
    for name, text in overrides.items():
        if text is not None and name != flags.classifier:
            raise UserError(f"--{name}_hparams_override needs --classifier={name}.")
    classifier = Classifier.from_flag(flags.classifier, overrides.get(flags.classifier))
    if flags.affnist_dir and data.find_affnist(flags.affnist_dir, download=flags.download) is None:
        raise UserError(f"There is no affNIST test set in {flags.affnist_dir}. Add --download.")

    opened = []
    for run in Run.from_flags(flags):
        source, preprocessing = run.load_data(flags)
        protocols = Protocols(
            source,
            preprocessing,
            affnist_dir=flags.affnist_dir or flags.data_dir or source.data_dir,
            download=flags.download,
            allow_real=not (run.config.data and run.config.data.validate),
            all_cases=flags.all_cases,
            train_size=flags.train_size,
            test_size=flags.test_size,
            labels_per_class=flags.labels_per_class,
        )
        opened.append((run, source, protocols))
    protocol_names = protocol_names or min((p.defaults() for _, _, p in opened), key=len)
    plans = [
        (run, source, [protocols.task(name) for name in protocol_names])
        for run, source, protocols in opened
    ]
    if len({source.test.fingerprint for _, source, _ in plans}) > 1:
        raise UserError(
            "An ensemble's runs must have the same test images. Train them on one data set, "
            "with a test split of its own."
        )
    runs, sources = [run for run, _, _ in plans], [source for _, source, _ in plans]
    # Other protocols or classifiers are the same job, since the runs' reports keep every row.
    job = job_of("svm_eval", runs, sources, flags)
    output = flags.output and outputs.check_file(flags.output, job, [".json"])

    members = []
    for run, source, tasks in plans:
        evaluator = Evaluator(run, source, classifier)
        members.append([result for task in tasks for result in evaluator.results(task, features)])
    results = [result for member in members for result in member]
    rows = [result.row() for result in [*(ensembles(members) if members[1:] else []), *results]]
    print(reports.table(rows))
    if output:
        outputs.write_json(output, job, rows)

    for (run, source, protocols), member in zip(opened, members, strict=True):
        job = job_of("svm_eval", [run], [source], flags, *_SETTINGS)
        job.choices["affnist_dir"] = protocols.has_real_affnist
        default = run.path("evaluation", f"{source.name}-step-{run.progress.step}")
        try:
            report = outputs.folder_for(None, default, job, ["*"])
            with report.filling() as folder:
                for result in member:
                    reports.save_details(result, source.class_names or (), folder)
            print(f"Confusion matrices and per-class reports are in {report.path}.")
        except UserError as error:  # The scores stand, even if the run is read-only.
            note(f"Warning: {error}")


if __name__ == "__main__":
    COMMAND.run()
