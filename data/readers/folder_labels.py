"""Decides where a tree of images has its labels: in its folders, in tables, or nowhere."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data import roles
from data.errors import DataError, some
from data.labels import loosely
from data.readers import csv_rows, file_column, label_table, table_splits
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
    labelling = _by_folders(root, layout, request)
    has_folders = bool(labelling.labels)
    asks_for_table = said.label_column or said.file_column or said.labels not in (None, "folders")
    # A run that went by folders does so again, unless some images here have none.
    is_known = has_folders and like.labels == "folders" and not asks_for_table
    is_known &= like.is_format_1 or like.place == str(root) or all(layout.folders.values())
    wants_table = request.wants_labels and said.labels != "folders" and not is_known
    may_give_splits = (said.splits or like.splits) and not layout.splits
    if not (wants_table or may_give_splits):
        return _with_splits(root, labelling, [], layout, request)

    given = _given_table(root, found, request)
    is_optional = (has_folders or not wants_table) and not asks_for_table
    candidates = [given] if given else list(filter(_may_label, found))
    tables, notes = _read_tables(candidates, images, layout, request, bool(given), is_optional)
    if wants_table and (listed := _merged(root, tables, images)):
        is_chosen = given or said.label_column or (like.labels, like.place) == ("auto", str(root))
        if is_chosen or not has_folders or not _folders_suffice(root, layout, listed, tables):
            name = "auto" if given is None else given.name if given in found else given.path
            labelling = _by_tables(name, tables, listed, labelling)
    elif wants_table:
        notes += _on_no_labels(found, tables, request, bool(given), has_folders)
    labelling = labelling._replace(notes=(*notes * wants_table, *labelling.notes))
    return _with_splits(root, labelling, tables, layout, request)


def _by_folders(root: Path, layout: Layout, request: Request) -> Labelling:
    """One folder alone tells no images apart, unless it is one of the run's classes."""
    names = set(map(loosely, set(layout.folders.values()) - {""}))
    if len(names) > 1 or not names.isdisjoint(map(loosely, request.like.classes)):
        return Labelling(layout.members, layout.folders, Reading("folders", layout.splits or None))
    if request.said.labels == "folders":
        raise DataError(f"{root} has no class folders. Leave --labels=folders out.")
    return Labelling(layout.members, {}, Reading(None, layout.splits or None))


def _by_tables(
    name: str, tables: Sequence[label_table.Table], listed: dict[int, str], folders: Labelling
) -> Labelling:
    """A split that no table labels keeps its class folders, as where only test/ is flat."""
    bare = (members for members in folders.members.values() if listed.keys().isdisjoint(members))
    kept = {index: folders.labels.get(index, "") for members in bare for index in members}
    first, *_ = labelled = [table for table in tables if table.labels]
    files = some([table.file.name for table in labelled])
    return Labelling(
        folders.members,
        listed | kept,
        folders.reading.updated(
            labels=name, label_column=first.label_column, file_column=first.file_column
        ),
        [table.file.path for table in tables],
        (
            f"The labels are those of {files}, column {first.label_column}.",
            *(note for table in tables for note in table.notes),
        ),
    )


def _on_no_labels(
    found: Sequence[File],
    tables: Sequence[label_table.Table],
    request: Request,
    is_given: bool,
    has_folders: bool,
) -> tuple[str, ...]:
    """Refuses if the user asked for a table's labels, and else points to a likely file."""
    column = request.said.label_column
    if is_given or (column and tables):
        columns = some(sorted({name for table in tables for name in table.columns}), 12)
        raise DataError(
            f"{some([table.file.path for table in tables])} has no labels"
            f"{f' in a column {column}' if column else ''}. Add some, or give --label_column one "
            f"of {columns}."
        )
    likely = [file.name for file in found if file.parts[-1].lower().startswith("labels.")]
    if tables or has_folders or not likely:
        return ()
    return (f"If {likely[0]} has labels, save it as CSV or give it as --labels.",)


def _read_tables(
    files: Sequence[File],
    images: Sequence[File],
    layout: Layout,
    request: Request,
    is_given: bool,
    is_optional: bool,
) -> tuple[list[label_table.Table], tuple[str, ...]]:
    """Beside class folders, a table that is unclear gets a note and not a refusal."""
    if not files:
        return [], ()
    names, tables, notes = FileNames(images, layout.members), [], []
    for file in files:
        try:
            tables.append(label_table.read(file, names, request, is_given))
        except file_column.NamesNoFiles:
            if is_given or ("labels" in roles.words(file.parts[-1]) and not is_optional):
                raise
        except DataError as unclear:
            if is_given or not is_optional:
                raise
            notes.append(f"The folders are the classes, and a table is not used. {unclear}")
    return tables, tuple(notes)


def _folders_suffice(
    root: Path, layout: Layout, listed: dict[int, str], tables: Sequence[label_table.Table]
) -> bool:
    """Whether the tables only repeat the class folders. It refuses if the two are rivals."""
    pairs = {(layout.folders.get(index, ""), label) for index, label in listed.items()}
    folders = {folder for folder, _ in pairs}
    is_one_to_one = len(pairs) == len(folders) == len({label for _, label in pairs})
    known = set(layout.folders.values())
    corrects = any(label != folder and label in known for folder, label in pairs)
    if is_one_to_one and not corrects and "" not in folders:
        return True
    agrees = all(not folder or loosely(folder) == loosely(label) for folder, label in pairs)
    if agrees or _are_only_storage(layout):
        return False
    tables = [table for table in tables if table.labels]
    raise DataError(
        f"{root} has class folders, and other labels in {some([t.file.name for t in tables])}. "
        f"Choose with --labels=folders or --labels={tables[0].file.name}, or name a column of all "
        "the tables with --label_column."
    )


def _with_splits(
    root: Path,
    labelling: Labelling,
    tables: Sequence[label_table.Table],
    layout: Layout,
    request: Request,
) -> Labelling:
    """Takes the splits from the tables, if the folders have none."""
    said, like = request.said.splits, request.like.splits
    if layout.splits:
        return labelling
    if said == {} or (said is None and like == {}):
        return labelling._replace(reading=labelling.reading.updated(splits={}))
    if not (labelling.tables or said or like):
        return labelling
    # A column's word wins over another table's name.
    by_priority = sorted(tables, key=lambda table: table.has_split_column)
    split_of = {index: name for table in by_priority for index, name in table.splits.items()}
    if divided := table_splits.divide(root, split_of, layout.members["all"], request):
        members, splits = divided
        return labelling._replace(members=members, reading=labelling.reading.updated(splits=splits))
    return labelling


def _may_label(file: File) -> bool:
    # A contest's sample submission names the test images, with labels that are made up.
    words = roles.words(file.parts[-1].partition(".")[0])
    return csv_rows.matches(file.name) and "submission" not in words and words != ["sample"]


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
    if name is None or name in ("auto", "folders", "none"):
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
