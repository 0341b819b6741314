"""The one rule for what commands write: replace only what provably came from the same job.

The proof is a record in the hidden folder `.sparsecaps` beside the file. It holds digests of the
file's contents and of the job, and so nothing that a user might not want to pass on.
"""

import contextlib
import dataclasses
import fnmatch
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data.readers import files as data_files
from data.readers import folder as image_folder
from experiments.cli.errors import UserError
from experiments.storage import files

# Names that promise a format. A file of another format is never written under one.
_FORMATS = {
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".yaml", ".xml", ".html", ".md", ".xlsx", ".xls"),
    *(".npz", ".npy", ".h5", ".hdf5", ".mat", ".parquet", ".feather", ".pkl", ".pickle", ".pt"),
    *(".gz", ".png", ".jpg", ".pdf", ".svg", ".keras", ".onnx", ".tflite"),
}


@dataclasses.dataclass(frozen=True)
class Job:
    """What a command was asked for. A run that has trained further is still the same run.

    Attributes:
        runs: The folders of the runs that it reads.
        choices: Whatever else decides the result, by the name of its flag.
    """

    command: str
    runs: Sequence[str] = ()
    choices: dict[str, Any] = dataclasses.field(default_factory=dict)

    def digests(self, folder: str) -> dict[str, str]:
        """For an output in `folder`, which may move together with the runs."""
        runs = [
            os.path.relpath(os.path.realpath(run), os.path.realpath(folder))
            if files.is_local(run) and files.is_local(folder)
            else run
            for run in self.runs
        ]
        return {
            name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
            for name, value in ({"run_dir": runs} | self.choices).items()
        }


def _record_path(path: str) -> str:
    folder, name = os.path.split(path)
    return files.join(folder or ".", data_files.OUTPUT_RECORDS, name)


def _digest(path: str) -> str:
    with files.local_copy(path) as local, open(local, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _objection(path: str, job: Job) -> str | None:
    """Why the job may not write this file, if it may not."""
    if not files.exists(path):
        return None
    if files.is_folder(path) or (files.is_local(path) and not os.path.isfile(path)):
        return "is a folder or a device, and not a file"
    if not files.size(path):
        return None
    try:
        record = json.loads(files.read_bytes(_record_path(path)))
        command, earlier, contents = record["command"], dict(record["job"]), record["contents"]
    except files.errors(KeyError, TypeError, ValueError):
        return f"exists, and nothing shows that `{job.command}` wrote it"
    if command != job.command:
        return f"was written by `{command}`"
    if _digest(path) not in contents:
        return f"has changed since `{command}` wrote it"
    wanted = job.digests(os.path.dirname(path) or ".")
    if others := [f"--{name}" for name in wanted if earlier.get(name) != wanted[name]]:
        return f"holds the result for another {' and '.join(others)}"
    return None


def _insist(path: str, job: Job) -> None:
    if objection := _objection(path, job):
        raise UserError(
            f"{path} {objection}, so it is left alone. Move it, or choose another --output."
        )


def _check_writable(path: str) -> None:
    """Tries the nearest folder that exists, since permissions say nothing of read-only disks."""
    if files.is_local(path):
        whole = Path(path).absolute()
        nearest = next(filter(data_files.is_there, (whole, *whole.parents)))
        is_the_file = nearest == whole and whole.is_file()
        tempfile.TemporaryFile(dir=whole.parent if is_the_file else nearest).close()


def check_file(path: str, job: Job, formats: Sequence[str]) -> str:
    """Refuses a file that cannot or may not be written, before any long work is spent."""
    path = files.normalise(path)
    with files.blame_disk(path):
        _insist(path, job)
        _check_writable(path)
    if Path(path).suffix.lower() in _FORMATS - set(formats):
        raise UserError(
            f"`{job.command}` does not write {Path(path).suffix} files. "
            f"End --output in {' or '.join(formats)}."
        )
    return path


@contextlib.contextmanager
def writing(path: str, job: Job) -> Iterator[str]:
    """As `files.writing`, under the rule."""
    with files.writing(path) as draft:
        yield draft
        _insist(path, job)  # Something may have appeared during the work.
        # With the old contents too, the record holds whether or not the file then takes its place.
        contents = [_digest(name) for name in (draft, path) if files.exists(name)]
        digests = job.digests(os.path.dirname(path) or ".")
        record = {"command": job.command, "job": digests, "contents": contents}
        files.write_json(_record_path(path), record)


def write_json(path: str, job: Job, value: Any) -> None:
    with writing(path, job) as draft:
        files.write_json(draft, value)


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder for a job's files.

    Attributes:
        names: Patterns of the paths below it that the job may write.
        has_pictures: Whether it must be kept apart from every set of images.
    """

    path: str
    job: Job
    names: Sequence[str] = ("*",)
    has_pictures: bool = True

    def checked(self) -> "Folder":
        """Refuses a folder that cannot or may not be written, before any long work is spent."""
        with files.blame_disk(self.path):
            self._insist()
            _check_writable(self.path)
        return self

    def or_next_free(self) -> "Folder":
        """For a default place in a run: itself or else PATH-2, PATH-3, …, so that all are kept."""
        folder, number = self, 1
        while True:
            with contextlib.suppress(UserError):
                folder._insist()
                return folder
            number += 1
            folder = dataclasses.replace(self, path=f"{self.path}-{number}")

    def _insist(self) -> None:
        if files.exists(self.path) and not files.is_folder(self.path):
            raise UserError(f"{self.path} is a file, and not a folder. Choose another --output.")
        for name in _visible_files(self.path):
            path = files.join(self.path, name)
            is_picture = self.has_pictures and image_folder.matches(Path(name))
            if is_picture and not files.exists(_record_path(path)):
                raise UserError(
                    f"{self.path} holds pictures that `{self.job.command}` did not write, such as "
                    f"{name}, so it is left alone. Give the figures a new folder as --output."
                )
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in self.names):
                _insist(path, self.job)

    @contextlib.contextmanager
    def filling(self) -> Iterator[str]:
        """Yields an empty local folder, whose files move here if all of them may."""
        with tempfile.TemporaryDirectory() as staging:
            yield staging
            names = list(_visible_files(staging))
            with files.blame_disk(self.path):
                self._insist()
                for name in names:
                    _insist(files.join(self.path, name), self.job)
            if self.has_pictures:
                files.write_text(files.join(self.path, data_files.OUTPUT_MARKER), "")
            for name in names:
                with writing(files.join(self.path, name), self.job) as draft:
                    shutil.copyfile(os.path.join(staging, name), draft)


def folder_for(given: str | None, default: str, job: Job, names: Sequence[str]) -> Folder:
    """The folder that the user gave, or else a free one at or beside the default."""
    if given is None:
        return Folder(default, job, names).or_next_free().checked()
    return Folder(files.normalise(given), job, names).checked()


def _visible_files(folder: str, above: str = "") -> Iterator[str]:
    """The paths below a folder, without hidden ones and without other marked output."""
    for name in files.names_in(folder):
        path = files.join(folder, name)
        if data_files.is_clutter(name):
            continue
        if not files.is_folder(path):
            yield above + name
        elif not files.exists(files.join(path, data_files.OUTPUT_MARKER)):
            yield from _visible_files(path, f"{above}{name}/")
