"""Decides where a tree of images has its labels: in its folders, in tables, or nowhere."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data import roles
from data.errors import DataError, some
from data.readers import csv_rows, file_column, label_table
from data.readers.file_names import FileNames
from data.readers.files import File
from data.readers.folder_splits import Layout
from data.reading import Reading
from data.source import Request


class Labelling(NamedTuple):
    members: dict[str, list[int]]  # As in `Layout`, since a table may give the splits too.
    labels: dict[int, str]
    reading: Reading
    tables: Sequence[str] = ()  # The paths of those that were used.
    notes: tuple[str, ...] = ()


def find(
    root: Path, found: Sequence[File], images: Sequence[File], layout: Layout, request: Request
) -> Labelling:
    said, like = request.said, request.like
    if not request.wants_labels:
        return Labelling(layout.members, {}, Reading())
    has_folders = any(layout.folders.values())
    by_folders = Labelling(
        layout.members, layout.folders, Reading("folders" if has_folders else None)
    )
    if said.labels == "folders" and not has_folders:
        raise DataError(f"{root} has no class folders. Leave --labels=folders out.")
    asks_for_table = said.label_column or said.file_column or said.labels not in (None, "folders")
    if said.labels == "folders" or (
        has_folders and like.labels == "folders" and not asks_for_table
    ):
        return by_folders

    given = _given_table(root, found, request)
    candidates = [given] if given else list(filter(_may_label, found))
    names = FileNames(images, layout.members) if candidates else None
    tables = []
    notes: tuple[str, ...] = ()
    for file in candidates:
        assert names is not None
        try:
            tables.append(label_table.read(file, names, request, is_given=bool(given)))
        except file_column.NamesNoFiles:
            if given:
                raise
        except label_table.UnclearColumn as unclear:
            if given or said.label_column or not has_folders:
                raise
            notes += (f"The folders are the classes. {unclear}",)
    labels = _merged(root, tables, images)
    if not labels:
        if given:
            raise DataError(
                f"{given.path} has no column of labels. Add one, or see --label_column."
            )
        return by_folders._replace(notes=notes)

    labelled = [table for table in tables if table.labels]
    table_names = some([table.file.name for table in labelled])
    if has_folders and not (given or said.label_column or like.labels == "auto"):
        pairs = {(layout.folders.get(index), label) for index, label in labels.items()}
        if len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs}):
            return by_folders
        if not _are_only_storage(layout):
            raise DataError(
                f"{root} has class folders, and other labels in {table_names}. Choose with "
                f"--labels=folders or --labels={labelled[0].file.name}."
            )
    reading = Reading(
        labels=(given.name if given in found else given.path) if given else "auto",
        label_column=labelled[0].label_column,
        file_column=labelled[0].file_column,
    )
    notes += (f"The labels are those of {table_names}, column {reading.label_column}.",)
    notes += tuple(note for table in tables for note in table.notes)
    members = layout.members
    if "all" in members and said.splits is None and like.splits != {}:
        members = _splits_in_tables(tables, members["all"]) or members
    return Labelling(members, labels, reading, [table.file.path for table in tables], notes)


def _may_label(file: File) -> bool:
    # A contest's sample submission names the test images, with labels that are made up.
    return csv_rows.matches(file.name) and "submission" not in file.parts[-1].lower()


def _are_only_storage(layout: Layout) -> bool:
    """Whether the folders are no rival to a table: one of them, or images_1, images_2 and so on."""
    folders = {
        name for name in layout.folders.values() if name and not roles.means_unlabelled(name)
    }
    stems = {
        "".join(word for word in roles.words(name) if not word.isdecimal()) for name in folders
    }
    return len(folders) < 2 or (
        len(stems) == 1 and any(w in min(stems) for w in ("image", "part", "batch"))
    )


def _given_table(root: Path, found: Sequence[File], request: Request) -> File | None:
    """The table that the user names, or the run's if it is for this set."""
    said, like = request.said.labels, request.like
    name = said or like.labels
    if name is None or name in ("auto", "folders"):
        return None
    inside = next((file for file in found if file.name == name), None)
    # The run's table would give its labels to any other set's files of the same names.
    if not said and like.place != str(root):
        return inside
    path = os.path.abspath(os.path.expanduser(name))
    if os.path.isfile(path) and (said or os.path.isabs(name)):
        return next((file for file in found if file.path == path), File.at(Path(path)))
    if inside is None:
        whose = "" if said else ", the run's table of labels,"
        raise DataError(
            f"{name}{whose} is not there. Give --labels folders, none or the path of a table."
        )
    return inside


def _merged(
    root: Path, tables: Sequence[label_table.Table], images: Sequence[File]
) -> dict[int, str]:
    labels: dict[int, str] = {}
    first_in: dict[int, str] = {}
    for table in tables:
        for index, label in table.labels.items():
            first_in.setdefault(index, table.file.name)
            if labels.setdefault(index, label) != label:
                raise DataError(
                    f"In {root}, {first_in[index]} labels {images[index].name} as {labels[index]} "
                    f"and {table.file.name} as {label}. Choose one table with --labels=FILE."
                )
    return labels


def _splits_in_tables(
    tables: Sequence[label_table.Table], everything: list[int]
) -> dict[str, list[int]] | None:
    """The splits of a column, or of tables such as train.csv and test.csv."""
    role_of = {index: role for table in tables for index, role in table.roles.items()}
    if "train" not in role_of.values() or len(set(role_of.values())) < 2:
        return None
    members = collections.defaultdict(list)
    for index in everything:
        members[role_of.get(index, "train")].append(index)
    if "test" not in members:
        members["test"] = members.pop("val")
    return {role: members[role] for role in ("train", "test", "val") if role in members}
