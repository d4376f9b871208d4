"""Workbooks: every digit of a stored number, typed-in text, dates and the choice of sheet."""

import datetime

import pandas as pd
import pytest
import xlsxwriter
from test_files import values

import slopewise as sw
from slopewise.design.build import design_of


@pytest.fixture(params=["xlsx", "ods"])
def book(request, tmp_path):
    def write(sheets, **where):
        path = tmp_path / f"book.{request.param}"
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
    assert design_of("y ~ 1", path).row_labels().tolist() == [6, 7, 8, 9]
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
