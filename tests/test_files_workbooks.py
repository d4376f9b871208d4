"""Workbooks: every digit of a stored number, typed-in text, dates and the choice of sheet."""

import datetime
import itertools
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from test_files import values

import slopewise as sw
from slopewise.design.build import design_of


def stored(value):
    """A cell as Excel keeps it, and its style: a date is a number in the second."""
    if isinstance(value, datetime.datetime):
        return (value - datetime.datetime(1899, 12, 30)) / datetime.timedelta(days=1), 1
    return value, 0


def grid(columns, startrow=0, startcol=0):
    for r, row in enumerate([list(columns), *zip(*columns.values())], startrow):
        yield r, [(c, *stored(value)) for c, value in enumerate(row, startcol)]


def write_xls(path, sheets, **where):
    """BIFF8 records in a compound file, since pandas writes neither binary format."""

    def record(kind, layout="", *fields, text=""):
        body = struct.pack("<" + layout, *fields) + text.encode("utf-16-le")
        return struct.pack("<HH", kind, len(body)) + body

    def cell(r, c, value, style):
        if isinstance(value, str):
            return record(0x204, "4HB", r, c, style, len(value), 1, text=value)
        if isinstance(value, bool):
            return record(0x205, "3H2B", r, c, style, value, 0)
        return record(0x203, "3Hd", r, c, style, value)

    def part(kind, records):
        return record(0x809, "HH12x", 0x600, kind) + b"".join(records) + record(0x0A)

    def contents(starts):
        styles = [record(0xE0, "HH16x", 0, number_format) for number_format in (0, 22)]
        names = [record(0x85, "IHBB", at, 0, len(n), 1, text=n) for n, at in zip(sheets, starts)]
        return part(5, [record(0x42, "H", 1200), *styles, *names])

    bodies = [
        part(16, [cell(r, *own) for r, row in grid(columns, **where) for own in row])
        for columns in sheets.values()
    ]
    starts = itertools.accumulate(map(len, bodies), initial=len(contents([0] * len(bodies))))
    stream = (contents(starts) + b"".join(bodies)).ljust(4096, b"\0")
    assert len(stream) == 4096  # sectors 2 to 9, after the sector table and the directory

    def entry(name, kind, child, start, size):
        fields = (2 * len(name) + 2, kind, 1, -1, -1, child, start, size)
        return struct.pack("<64sHBB3i36xiQ", name.encode("utf-16-le"), *fields)

    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H10x8i109i", 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, -2, 0, -2, 0, 0, *[-1] * 108
    )
    sectors = struct.pack("<128i", -3, -2, *range(3, 10), -2, *[-1] * 118)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    path.write_bytes(header + sectors + directory.ljust(512, b"\0") + stream)


def write_xlsb(path, sheets, **where):
    """BIFF12 records in a zip file."""

    def record(kind, layout="", *fields, texts=()):
        body = struct.pack("<" + layout, *fields)
        body += b"".join(struct.pack("<I", len(t)) + t.encode("utf-16-le") for t in texts)
        return (
            bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7])
            + bytes([len(body)])
            + body
        )

    def cell(c, value, style):
        if isinstance(value, str):
            return record(6, "II", c, style, texts=[value])
        kind, layout = (4, "IIB") if isinstance(value, bool) else (5, "IId")
        return record(kind, layout, c, style, value)

    styles = [record(47, "HH12x", 0, number_format) for number_format in (0, 22)]
    names = [record(156, "II", 0, k + 1, texts=[f"rId{k}", name]) for k, name in enumerate(sheets)]
    links = [f'<Relationship Id="rId{k}" Target="worksheets/{k}.bin"/>' for k in range(len(sheets))]
    parts = {
        "workbook.bin": [
            record(131),
            record(143),
            *names,
            record(144),
            record(157, "26x"),
            record(132),
        ],
        "styles.bin": [record(278), record(617, "I", 2), *styles, record(618), record(279)],
        "_rels/workbook.bin.rels": [f"<Relationships>{''.join(links)}</Relationships>".encode()],
    }
    for k, columns in enumerate(sheets.values()):
        rows = [
            record(0, "I13x", r) + b"".join(cell(*own) for own in row)
            for r, row in grid(columns, **where)
        ]
        opening = [record(129), record(148, "4I", 0, 20, 0, 9), record(145)]
        parts[f"worksheets/{k}.bin"] = [*opening, *rows, record(146), record(130)]
    with zipfile.ZipFile(path, "w") as archive:
        for name, records in parts.items():
            archive.writestr(f"xl/{name}", b"".join(records))


@pytest.fixture(params=["xlsx", "ods", "xls", "xlsb"])
def book(request, tmp_path):
    def write(sheets, **where):
        path = tmp_path / f"book.{request.param}"
        if binary := {"xls": write_xls, "xlsb": write_xlsb}.get(request.param):
            binary(path, sheets, **where)
            return path
        with pd.ExcelWriter(
            path, engine={"xlsx": "xlsxwriter", "ods": "odf"}[request.param]
        ) as writer:
            for name, columns in sheets.items():
                frame = pd.DataFrame(columns, dtype=object)
                frame.to_excel(writer, sheet_name=name, index=False, **where)
        return path

    return write


def test_numbers_keep_all_their_digits(book):
    numbers = [0.123456789012345, 1.5e-12, -2.5e-300, 1e20, 123456789.123456, 1.234, 0, 7]
    assert values(book({"s": {"v": numbers}}), "v") == numbers
    assert values(book({"s": {"v": [*numbers, "n/a", "$5"]}}), "v") == [*numbers, None, 5]


def test_a_decimal_comma_applies_only_to_text(book):
    path = book({"s": {"v": [1.234, 2.345], "w": [1.234, "2,5"], "t": ["1.234", "12.345"]}})
    for data in (path, sw.read(path, decimal=",")):
        assert values(data, "v") == [1.234, 2.345]
        assert values(data, "w") == [1.234, 2.5]
        assert values(data, "t") == [1234, 12345]


def test_dates_booleans_and_labels(book):
    days = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 3, 4, 6, 30)]
    path = book({"s": {"d": days, "b": [True, False], "g": [1.5, "high"], "k": [1, 20]}})
    assert values(path, "d") == ["2024-01-02", "2024-03-04T06:30:00"]
    assert values(path, "b") == ["True", "False"]
    assert values(path, "g") == ["1.5", "high"]
    assert values(path, "k", "labels") == ["1", "20"]


def test_rows_keep_their_numbers_in_an_offset_table(book):
    path = book({"s": {"y": [1, 2, 4, 3], "x": [1, 2, 3, "oops"]}}, startrow=4, startcol=2)
    assert design_of("y ~ 1", path).row_labels(np.arange(4)).tolist() == [6, 7, 8, 9]
    with pytest.raises(sw.SlopewiseError, match="'oops' in row 9"):
        design_of("y ~ x", path)


def test_the_choice_of_sheet(book):
    path = book({"Notes": {"about": ["x"]}, "A": {"y": [1, 2, 4]}, "B": {"y": [5, 6, 10]}})
    assert values(path, "y") == [1, 2, 4]
    assert "Read the sheet 'A', not 'B'" in design_of("y ~ 1", path).notices[0]
    for sheet in ("B", "b", 3, "3"):
        assert values(sw.read(path, sheet=sheet), "y") == [5, 6, 10]
    model = sw.ols("y ~ 1", sw.read(path, decimal="."), sheet="B")
    assert model.params["Intercept"] == pytest.approx(7)
    with pytest.raises(sw.SlopewiseError, match="no sheet 'C'.*'Notes', 'A' and 'B'"):
        sw.ols("y ~ 1", path, sheet="C")


def test_formulas_errors_times_and_totals(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["k", "y", "t"])
        sheet.write_column(1, 0, [*"abcde", "Total"])
        sheet.write_column(1, 1, [1, 2, 3, 4, 5, 15])
        sheet.write_formula(2, 1, "=1/4", None, 0.25)
        sheet.write_formula(3, 1, "=1/0", None, "#DIV/0!")
        clock = workbook.add_format({"num_format": "hh:mm"})
        sheet.write_column(1, 2, [0.25, 0.5, 0.75, 0.125, 0.375], clock)
    assert values(path, "y") == [1, 0.25, None, 4, 5]
    assert values(path, "t") == [6, 12, 18, 3, 9]
    with pytest.raises(sw.SlopewiseError, match="'Empty' is empty"):
        sw.ols("y ~ 1", path, sheet="Empty")


def test_a_damaged_workbook_gives_a_message(book):
    path = book({"s": {"y": [1, 2, 4, 3], "g": list("abab")}})
    whole = path.read_bytes()
    for size in range(0, min(len(whole) - 30, 1700), 53):
        path.write_bytes(whole[:size])
        with pytest.raises(sw.SlopewiseError):
            sw.ols("y ~ g", path)


def test_a_workbook_is_known_by_its_content(book):
    path = book({"s": {"y": [1, 2, 4]}})
    path = path.rename(path.with_suffix(".xlsx" if path.suffix == ".xls" else ".xls"))
    assert values(path, "y") == [1, 2, 4]


def test_an_unreadable_sheet_does_not_block_the_others(tmp_path):
    with xlsxwriter.Workbook(whole := tmp_path / "whole.xlsx") as workbook:
        workbook.add_worksheet("Bad").write_column(0, 0, ["z", 41])
        workbook.add_worksheet("Good").write_column(0, 0, ["y", 1, 2, 4])
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"><v>41<", b' t="n"><v>4x1<'))
    assert values(path, "y") == [1, 2, 4]
    assert "Read the sheet 'Good', not 'Bad'" in design_of("y ~ 1", path).notices[0]
    with pytest.raises(sw.SlopewiseError, match="Cannot read the sheet 'Bad'"):
        sw.ols("z ~ 1", path)
