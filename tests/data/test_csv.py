import gzip
import re

import numpy as np
import pytest

import data
from tests import sample_files as files

IMAGES, LABELS = files.digits(6, classes=3)
PIXELS = IMAGES.reshape(6, -1).tolist()
HEADS = [f"pixel{index}" for index in range(784)]
ROWS = [[label, *row] for label, row in zip(LABELS, PIXELS, strict=True)]
LABEL_LAST = [[*row[1:], row[0]] for row in ROWS]


def text(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


CLEAN = text([["label", *HEADS], *ROWS])
BY_NAME = np.argsort(["label", *HEADS])
FORMS = {
    "clean": CLEAN,
    "no header": text(ROWS),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": text(ROWS, "  "),
    "padded cells": CLEAN.replace(",", " , "),
    "quoted": re.sub(r"(\w+)", r'"\1"', CLEAN),
    "BOM without a header": "\ufeff" + text(ROWS),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "Windows-1252 title": ("Données, été\n" + CLEAN).encode("cp1252"),
    "CRLF and blank lines": "\r\n" + CLEAN.replace("\n", "\r\n\r\n"),
    "empty rows": CLEAN + "," * 784 + "\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "joined files": text([["label", *HEADS], *ROWS[:3], ["label", *HEADS], *ROWS[3:]]),
    "label last": text([[*HEADS, "Class"], *LABEL_LAST]),
    "label last without a header": text(LABEL_LAST),
    "label by another name": text([[*HEADS, "Ziffer"], *LABEL_LAST]),
    "extra column": text(
        [["label", "writer", *HEADS], *([row[0], "Ann", *row[1:]] for row in ROWS)]
    ),
    "pandas": text([["", *range(784), "label"], *([i, *row] for i, row in enumerate(LABEL_LAST))]),
    "pandas without names": text([range(785), *ROWS]),
    "columns sorted by name": text(np.array([["label", *HEADS], *ROWS])[:, BY_NAME]),
    "savetxt": "# " + text([["label", *HEADS], *([f"{x:.18e}" for x in row] for row in ROWS)]),
    "decimal commas": text(
        ([row[0], *(f"{x / 255:.7f}".replace(".", ",") for x in row[1:])] for row in ROWS), ";"
    ),
}


def load(tmp_path, content, **said):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return data.load(str(path), **said)


def assert_holds(split, labels=LABELS):
    np.testing.assert_allclose(split.read(slice(None))[..., 0], IMAGES / 255, atol=1e-6)
    np.testing.assert_equal(split.labels, labels)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(tmp_path, form):
    source = load(tmp_path, FORMS[form])
    assert_holds(source.splits["all"])
    assert source.class_names == ("0", "1", "2")


def test_text_labels_without_a_header(tmp_path):
    names = ("ant", "bee", "élan, le")
    source = load(tmp_path, text([*row[1:], f'"{names[row[0]]}"'] for row in ROWS))
    assert_holds(source.splits["all"])
    assert source.class_names == names
    assert "the last was taken for the labels" in source.notes[0]


@pytest.mark.parametrize(
    ("name", "encoding"), [("猫", "utf-8"), ("€5", "utf-8"), ("€5", "cp1252"), ("œuf", "cp1252")]
)
def test_one_word_among_many_numbers_keeps_its_letters(tmp_path, name, encoding):
    assert name in load(tmp_path, with_cell(0, name).encode(encoding)).class_names


def test_gzipped_and_unlabelled(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text(PIXELS).encode()))
    assert_holds(data.load(str(tmp_path / "a.csv.gz")).splits["all"], labels=None)


def test_kaggles_folder_scores_on_a_hold_out_since_its_test_file_has_no_labels(tmp_path):
    files.write_csv(tmp_path / "train.csv", IMAGES, LABELS)
    files.write_csv(tmp_path / "test.csv", IMAGES)
    (tmp_path / "sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    source = data.load(str(tmp_path))
    assert_holds(source.splits["train"])
    assert_holds(source.splits["test"], labels=None)
    assert (len(source.train), len(source.test.labels)) == (5, 1)
    assert "test split has no labels" in source.notes[-1]


def with_cell(column, value):
    rows = [list(row) for row in ROWS]
    rows[2][column] = value
    return text([["label", *HEADS], *rows])


FAULTS = {
    "is empty": "\n\n",
    "header but no images": text([["label", *HEADS]]),
    "line 7, has 735 values": CLEAN[:-100],
    "line 4, column 10, holds 'NaN'": with_cell(9, "NaN"),
    "line 4, column 10, is empty": with_cell(9, ""),
    "line 4, column 10, holds 'x'": with_cell(9, "x"),
    "to 2555, but nearly all of them stay within 0 to 255": with_cell(9, 2555),
    "do not make a square": text(row[:-5] for row in ROWS),
    "first or its last.*--label_column": text([[9, 1, 1, 1, 3], [8, 1, 1, 1, 4], [7, 1, 1, 1, 3]]),
    "several columns.*--label_column": text(
        [["label", "class", *HEADS], *([0, *row] for row in ROWS)]
    ),
    "holds the columns' totals": CLEAN + text([["Total", *np.sum(PIXELS, axis=0)]]),
    "some of it is UTF-8": "# café\n".encode() + "# thé\n".encode("cp1252") + CLEAN.encode(),
    "workbook": b"PK\x03\x04 and so on",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_bad_tables_name_the_place_and_the_cause(tmp_path, cause):
    with pytest.raises(data.DataError, match=f"table.csv.*{cause}"):
        load(tmp_path, FAULTS[cause])


@pytest.mark.parametrize(
    ("spelled", "classes"),
    [
        (["007", "7", "1e3", "1000", "NA", "0.5"], ("007", "7", "1000", "0.5", "1e3", "NA")),
        (["1.10", "1.1", "1.0"] * 2, ("1.0", "1.1", "1.10")),
        (["2.0", "10.0", "２", "", "NaN", "10"], ("2", "10")),
    ],
)
def test_labels_are_text_unless_all_are_whole_numbers(tmp_path, spelled, classes):
    rows = [[*row, label] for row, label in zip(PIXELS, spelled, strict=True)]
    source = load(tmp_path, text([[*HEADS, "label"], *rows]))
    assert source.class_names == classes
    names = np.array([*classes, ""])[source.splits["all"].labels].tolist()
    assert names == (spelled if len(classes) > 2 else ["2", "10", "2", "", "", "10"])


@pytest.mark.parametrize("end", ["first", "last"])
@pytest.mark.parametrize("corners", ["blank", "like their neighbours"])
@pytest.mark.parametrize("labels", [[0] * 57 + [1] * 3, [3, 8] * 30, list(range(20)) * 3])
def test_the_label_is_found_at_either_end_of_a_table_with_no_header(tmp_path, end, corners, labels):
    images = files.digits(60)[0] if corners == "blank" else files.noise(60, 8, 8)
    flat = images.reshape(60, -1)
    table = np.column_stack([labels, flat] if end == "first" else [flat, labels])
    split = load(tmp_path, text(table)).splits["all"]
    np.testing.assert_allclose(split.read(slice(None))[..., 0], images / 255, atol=1e-6)
    np.testing.assert_equal(split.labels, np.unique(labels, return_inverse=True)[1])


def test_the_label_column_can_be_named(tmp_path):
    content = text([["label", "class", *HEADS], *([9, *row] for row in ROWS)])
    for column in ("Class", 2):
        assert_holds(load(tmp_path, content, label_column=column).splits["all"])
    unclear = text([[9, 1, 1, 1, 3], [8, 1, 1, 1, 4]])
    source = load(tmp_path, unclear, label_column="last", pixel_range=9)
    assert source.class_names == ("3", "4")
    assert load(tmp_path, unclear, like=source.reading).class_names == ("3", "4")
    with pytest.raises(data.DataError, match="no column kind"):
        load(tmp_path, content, label_column="kind")


def test_a_table_in_many_blocks_of_several_types(tmp_path, monkeypatch):
    monkeypatch.setattr("data.readers.csv_table._SNIFFED_LINES", 2)
    monkeypatch.setattr("data.readers.csv_table._BLOCK_LETTERS", 100)
    monkeypatch.setattr("data.readers.csv_rows._SAMPLE_BYTES", 4096)
    rows = [list(row) for row in ROWS]
    rows[4][1], rows[5][0] = 0.5, "élan"
    source = load(tmp_path, text([["label", *HEADS], *rows]).encode("cp1252"))
    expected = np.float32([row[1:] for row in rows]) / 255
    np.testing.assert_array_equal(source.splits["all"].read(slice(None)).reshape(6, -1), expected)
    assert source.class_names == ("0", "1", "2", "élan")
    rows[5][9] = "x"
    with pytest.raises(data.DataError, match="line 7, column 10, holds 'x'"):
        load(tmp_path, text([["label", *HEADS], *rows]))


def test_a_table_has_the_fingerprint_of_its_float32_array_so_that_stored_runs_resume(tmp_path):
    array = files.write_npz(tmp_path / "a.npz", np.float32(IMAGES), LABELS)
    assert load(tmp_path, CLEAN).train.fingerprint == data.load(str(array)).train.fingerprint
