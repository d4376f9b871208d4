"""Text files as people save them give the clean file's values, or a message with the cause."""

import gzip
import io
import itertools
import sys
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise.design.build import design_of
from slopewise.errors import Caution
from slopewise.sources import cells, files
from slopewise.sources.columns import Labels, date_text

FORMULA = "y ~ x + g"
Y = [1200.5, -3.25, 40.0, 15000.75, 7.5, 88.0, -1500.5, 2.25]
X = [1.5, 2.0, 3.5, 4.0, 5.5, 6.0, 7.5, 9.0]
G = ["Süd", "north", "west", "Süd", "north", "west", "Süd", "north"]


def text(separator=",", number=repr, word=str):
    rows = [("y", "x", "g"), *((number(y), number(x), word(g)) for y, x, g in zip(Y, X, G))]
    return "".join(separator.join(row) + "\n" for row in rows)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


CLEAN = text()
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def values(data, name, use="natural"):
    column = files.open_table(data, [name]).column(name, use)
    if isinstance(column, Labels):
        return [column.levels[code] if code >= 0 else None for code in column.codes]
    spell = date_text if column.is_date else float
    return [None if np.isnan(value) else spell(value) for value in column.values]


def column_of(*cells, separator=";"):
    return f"v{separator}k\n" + "".join(f"{cell}{separator}a\n" for cell in cells)


def cautions(design):
    return " ".join(notice for notice in design.notices if isinstance(notice, Caution))


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": text(";", lambda v: repr(v).replace(".", ",")),
    "tabs": text("\t"),
    "bars": text("|"),
    "aligned with spaces": text("   ", lambda v: f"{v:10}"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "sep line": "sep=;\n" + text(";"),
    "titles": 'Survey of 5" pipes, by x\nExported: 2024-01-31\n\n' + CLEAN,
    "empty rows": HEADER + "\n" + ",,\n  \n".join(ROWS) + "\n\n",
    "empty columns": "".join(f",{line.replace(',', ',,')},,,,\n" for line in CLEAN.splitlines()),
    "trailing separators": HEADER + "".join(row.replace("\n", ",\n") for row in ROWS),
    "repeated header": CLEAN.replace(ROWS[4], HEADER + ROWS[4]),
    "comment": CLEAN.replace(ROWS[4], "# second day\n" + ROWS[4]),
    "units": HEADER + "$,-,\n" + "".join(ROWS),
    "units in brackets": HEADER + "(kg),(m),\n" + "".join(ROWS),
    "total": CLEAN + f"{sum(Y)},{sum(X)},Total\n",
    "total without a label": CLEAN + f"{sum(Y)},{sum(X)},\n",
    "total with another label": CLEAN + f"{sum(Y)},{sum(X)},All regions\n",
    "statistics": CLEAN + "Mean,4.9,\nSD,2.6,\n",
    "note": CLEAN + "\nSource: Smith, Jones, Lee, Wu and Ito\n",
    "padding": text(" , ", word=lambda g: f"{g}\xa0"),
    "padded quotes": text(", ", word=lambda g: f'"{g}" '),
    "thousands": text(",", lambda v: f'"{v:,}"'),
    "thousands with points": text(";", german),
    "thousands with spaces": text(";", lambda v: german(v).replace(".", "\u202f")),
    "thousands with apostrophes": text(";", lambda v: f"{v:,}".replace(",", "'")),
    "dollars": text("\t", lambda v: f"(${-v:,})" if v < 0 else f"${v:,}"),
    "euros": text(";", lambda v: f"{german(v)} €").encode("cp1252"),
    "per cent": text(",", lambda v: f"{v}%"),
    "minus sign": CLEAN.replace("-", "−"),
    "heading case": " Y , X , G \n" + "".join(ROWS),
    "heading on two lines": '"a\nb",' + HEADER + "".join("1," + row for row in ROWS),
    "separator in brackets": "a (b;c)," + HEADER + "".join("1," + row for row in ROWS),
    "apostrophes": "a 'b' c," + HEADER + "".join("1," + row for row in ROWS),
    "inch marks": "pipe," + HEADER + "".join('5" bore,' + row for row in ROWS),
    "line break in a cell": "a," + HEADER + "".join('"b\n""c"", d",' + row for row in ROWS),
    "markdown": "```\n| y | x | g |\n|---|---:|:---|\n"
    + "".join(f"| {row.strip().replace(',', ' | ')} |\n" for row in ROWS)
    + "```\n",
    "write.csv": '"","y","x","g"\n' + "".join(f'"{k}",{row}' for k, row in enumerate(ROWS, 1)),
    "write.table": '"y" "x" "g"\n'
    + "".join(f'"{k}" {y} {x} "{g}"\n' for k, (y, x, g) in enumerate(zip(Y, X, G), 1)),
    "write.table unquoted": "y\tx\tg\n"
    + "".join(f"{k}\t{y}\t{x}\t{g}\n" for k, (y, x, g) in enumerate(zip(Y, X, G), 1)),
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_form_gives_the_clean_values(save, form):
    table = files.open_table(save(SAME[form]), ["y", "x", "g"])
    assert (values(table, "y"), values(table, "x"), values(table, "g")) == (Y, X, G)


def test_gzip_and_standard_input(save, monkeypatch):
    assert values(save(gzip.compress(CLEAN.encode()), "data.csv.gz"), "y") == Y
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert values("-", "g") == G


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("word", ["é", "Ñu", "µg", "€5–9", "Größe", "±", "Zoë’s"])
@pytest.mark.parametrize("pad", ["", "a"])
def test_short_files_keep_their_accents(save, encoding, word, pad):
    assert values(save(f"g,k\n{word},1\nb,2{pad}\n".encode(encoding)), "g") == [word, "b"]


def test_one_late_accent_in_a_large_file(save):
    for encoding in ("utf-8", "cp1252"):
        content = "g,k\n" + "north,1\n" * 100_000 + "Süd,2\n"
        assert values(save(content.encode(encoding)), "g")[-1] == "Süd"


def test_a_dot_skips_columns_without_a_heading(save):
    assert (
        design_of("y ~ .", save(SAME["write.csv"])).names == design_of(FORMULA, save(CLEAN)).names
    )


def test_a_lone_column(save):
    assert values(save("body mass\n1,5\n2,25\n"), "body mass") == [1.5, 2.25]
    assert values(save("g\nNew York\nRome\n"), "g") == ["New York", "Rome"]


def test_rows_are_named_as_a_spreadsheet_numbers_them(save):
    content = 'Title\n\n"a\nb",y,x\n"c\nd",1,2\n\ne,2,4\nf,4,5\n'
    assert design_of("y ~ x", save(content)).row_labels(np.arange(3)).tolist() == [4, 6, 7]


def test_a_stray_word_far_down_is_named_with_its_row(save):
    rows = [f"{k % 7},{k}\n" for k in range(60_000)]
    rows[50_000 - 3] = "3,oops\n"
    with pytest.raises(sw.SlopewiseError, match="'x' holds numbers, but also 'oops' in row 50000"):
        sw.ols("y ~ x", save("Title\ny,x\n" + "".join(rows)))


def test_a_late_fraction_is_not_rounded(save):
    assert values(save(column_of(*[1] * 120_000, 2.6)), "v")[-1] == 2.6


@pytest.mark.parametrize(
    "gap", ["", " ", "NA", " n/a", "#N/A", "NaN", "null", "None", ".", "-", "–", "?", "\\N"]
)
def test_spellings_of_a_missing_number(save, gap):
    assert values(save(column_of(1.5, gap, 3)), "v") == [1.5, None, 3]
    assert values(save(column_of("1,5", gap, 3)), "v") == [1.5, None, 3]


def test_words_read_as_missing_are_reported(save):
    notices = design_of(FORMULA, save(CLEAN.replace("3.5", "none"))).notices
    assert "Column 'x': 'none' was read as missing." in notices


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a", "NA", " NA ", ".", "b"], ["a", None, None, None, "b"]),
        (["None", "Mild", "-"], ["None", "Mild", "-"]),
        (["EU", "NA", "AS"], ["EU", "NA", "AS"]),
        (["TRUE", "false", "NA", "True"], ["True", "False", None, "True"]),
        (["west", "West", "west ", "east"], ["west", "west", "west", "east"]),
        (["west", "west", "\u200bwest", "east"], ["west", "west", "west", "east"]),
        (["5 mg", "10 mg"], ["5 mg", "10 mg"]),
        (["18-24", "25-34"], ["18-24", "25-34"]),
    ],
)
def test_labels(save, cells, expected):
    assert values(save(column_of(*cells)), "v") == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["01", "1", "2"], ["01", "1", "2"]),
        (["none", "1", "2", "NA"], ["none", "1", "2", None]),
        (["10.0", "2.5", "NA"], ["10", "2.5", None]),
        (["9007199254740992", "9007199254740993"], ["9007199254740992", "9007199254740993"]),
    ],
)
def test_numbers_as_levels_stay_apart(save, cells, expected):
    assert values(save(column_of(*cells)), "v", "labels") == expected


def test_merged_spellings_warn_and_can_be_kept(save):
    path = save(CLEAN.replace("west", "North"))
    assert "'North'/'north'" in cautions(design_of(FORMULA, path))
    assert len(design_of("y ~ C(g, case='keep')", path).names) == 3


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024", "31-Jan-24"),
        *("31 January 2024", "Jan 31, 2024", "Wednesday, January 31st, 2024"),
        *("2024-01-31T00:00:00Z", "2024-01-31 01:00:00+01:00", "1/31/2024 12:00 AM"),
    ],
)
def test_spellings_of_a_date(save, spelling):
    assert values(save(column_of(spelling, "")), "v") == ["2024-01-31", None]


def test_many_repeated_dates_and_amounts(save):
    days = ["31/01/2024", "", "01/02/2024"] * 500
    assert values(save(column_of(*days)), "v") == ["2024-01-31", None, "2024-02-01"] * 500
    assert values(save(column_of(*["$1,200.5", "", "$3"] * 500)), "v") == [1200.5, None, 3] * 500


def test_ambiguous_dates_need_an_order(save):
    path = save(column_of("01/02/2024", "03/04/2024"))
    with pytest.raises(sw.SlopewiseError, match="'01/02/2024' in row 2.*--dates dmy"):
        values(path, "v")
    assert values(sw.read(path, dates="dmy"), "v") == ["2024-02-01", "2024-04-03"]
    assert values(sw.read(path, dates="mdy"), "v") == ["2024-01-02", "2024-03-04"]


def test_a_wrong_date_order_does_not_make_levels(save):
    with pytest.raises(sw.SlopewiseError, match="dates .mdy., but also '21/02/2024' in row 2"):
        values(sw.read(save(column_of("21/02/2024", "23/04/2024")), dates="mdy"), "v")


def test_two_digit_years_show_their_reading(save):
    path = save("y,d\n1,24-01-31\n2,24-02-15\n4,24-03-20\n")
    assert "'24-01-31' was read as 2031-01-24" in cautions(design_of("y ~ d", path))


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_ambiguous_decimals_need_a_mark(save, cell, point, comma):
    path = save(column_of(cell, 5))
    with pytest.raises(sw.SlopewiseError, match=f"'{cell}' in row 2.*--decimal"):
        values(path, "v")
    assert values(sw.read(path, decimal="."), "v") == [point, 5]
    assert values(sw.read(path, decimal=","), "v") == [comma, 5]
    assert values(save(f"v;w\n{cell};0,5\n"), "v") == [comma]
    assert values(save(f"v;w\n{cell};0.5\n"), "v") == [point]


def test_quoted_decimal_commas_cast_doubt_on_thousands(save):
    assert values(save('v,w\n"1,234",2\n'), "v") == [1234]
    with pytest.raises(sw.SlopewiseError, match="--decimal"):
        values(save('v,w\n"1,234","0,5"\n'), "v")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "<5"], "'<5' in row 4"),
        ([1, 2, "10²"], "'10²' in row 4"),
        ([1, 2, "#DIV/0!"], "'#DIV/0!' in row 4"),
        (["1.5", "2.5", "3,5"], "'3,5' in row 4"),
        (["5%", "6%", "0.07"], "mixes units.*row 4"),
        (["$5", "€6"], "mixes units.*row 3"),
        (["2024-01-31", "2024-01-30", "2024-02-30"], "'2024-02-30' in row 4"),
        ([*(f"{hour}:30" for hour in range(20)), "late"], "times, but also 'late' in row 22"),
        (["a", "A"], "only in letter case"),
    ],
)
def test_a_flawed_column_is_refused(save, cells, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        values(save(column_of(*cells)), "v")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nothing in"),
        (HEADER, "no data rows"),
        (b"PK\x03\x04\0\0\0\x81\x8d", "not text"),
        ("y,x,x,g\n1,2,3,a\n", "More than one column is named 'x'"),
        (CLEAN.replace("3.5", "3,5"), "Row 4 of .* more cells"),
        (CLEAN.replace("3.5,west", "3,5,,west"), "Row 4 of .* more cells"),
        (text(",", lambda v: repr(v).replace(".", ",")), "Row 2 of .* more cells"),
        (text(" ").replace("3.5 ", ""), "Row 4 of .* fewer cells"),
        ("y x g\n1 2 New York\n5 3 San Jose\n", "Row 2 of .* more cells"),
        ("y\tx\tg\n1\t2\ta\t7\n5\t3\tb\t8\n", "Row 2 of .* more cells"),
        ('y,x,g\n"1","2","a","7"\n"2","3","b","8"\n', "Row 2 of .* more cells"),
        (CLEAN.replace("west", '"west'), "not closed in row 4"),
        (CLEAN.replace("3.5", "inf"), "infinite value inf in row 4"),
    ],
)
def test_a_flawed_file_is_refused(save, content, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.ols(FORMULA, save(content))


def test_flaws_in_unused_columns_do_no_harm(save):
    assert values(save("y,z,z,w\n1,2,3,4\n5,6,7,oops\n"), "y") == [1, 5]


def test_short_rows_and_subtotals_are_pointed_out(save):
    assert "fewer cells than headings in row 4" in cautions(
        design_of("y ~ 1", save(CLEAN.replace("3.5,", "")))
    )
    assert not cautions(design_of("y ~ 1", save(CLEAN.replace("west", ""))))
    content = "k,y\na,1\nb,2\nSubtotal,3\nc,4\nd,6\n"
    assert "Kept row 4" in cautions(design_of("y ~ 1", save(content)))


@pytest.mark.parametrize("last", ["Max", "Average", "Total"])
def test_a_last_row_of_data_stays(save, last):
    names = {"Max": "abcde", "Average": "ababa", "Total": ["a", "Total", "a", "b", "b"]}[last]
    content = "k,y\n" + "".join(f"{k},{y}\n" for y, k in enumerate([*names, last]))
    assert len(values(save(content), "y")) == 6


@pytest.mark.parametrize("name", ["ID:{}", "Re: item {}", "# {}", "Note: {}"])
def test_names_that_look_like_notes_stay(save, name):
    content = "k,g,y\n" + "".join(f"{name.format(y)},a,{y}\n" for y in range(9))
    assert values(save(content), "y") == list(range(9))


def test_a_few_numbers_among_words_warn(save):
    path = save("y,x\n1,ND\n2,ND\n4,ND\n3,1.5\n5,2.5\n")
    assert "numbers such as 1.5 with text such as 'ND'" in cautions(design_of("y ~ x", path))


@pytest.mark.parametrize(("last", "read"), [("Z", "Z"), ("ID 7", "id 7"), ("id 7.", "id 7")])
def test_very_many_labels_follow_the_same_rules(save, last, read):
    names = [f"id {k}" for k in range(1500)] * 2
    path = save(column_of(*names, "", last))
    assert values(path, "v") == [*names, None, read]
    levels = files.open_table(path, ["v"]).column("v").levels
    assert levels == sorted(levels, key=str.casefold)


def test_paths_that_cannot_be_read(save, tmp_path):
    save(CLEAN)
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "dta.csv", "Did you mean 'data.csv'"),
        (tmp_path / "empty", "is a folder"),
        (save(b"not zipped", "a.csv.gz"), "Cannot read"),
        (save(gzip.compress(CLEAN.encode())[:-20], "b.csv.gz"), "Cannot read"),
        (save(b"PAR1", "a.parquet"), "Cannot read"),
        (save(b"", "a.xlsx"), "as a workbook"),
        (sw.read(tmp_path / "data.csv", sheet=1), "Only a workbook"),
    ]:
        with pytest.raises(sw.SlopewiseError, match=message):
            sw.ols(FORMULA, path)


ODD_CELLS = ["", "NA", " 7", "7 ", '"8"', "007", "+3", "1.234", "1e3", "nan", "inf", "0x10", "1_0"]
ODD_CELLS += ["2.5", "12%", "é", '5" pipe', '"a\nb"', '"a""b"', "9" * 20, "2024-01-31", "1d3", "-"]
ODD_ROWS = [
    "",
    "#",
    "# note",
    "---",
    "a|b|c|d",
    "Total|1|2|x",
    "1|2",
    "1|2|3|4|5",
    "|||",
    "kg|m|s|",
]


def everything_read(path):
    """Each column in each use, with its notices, or else the error."""
    try:
        table = files.open_table(path, ["a", "b"])
    except sw.SlopewiseError as error:
        return str(error)
    found = [table.index.tolist(), table.notices]
    for name, use in itertools.product("abcd", ["natural", "numbers", "labels"]):
        try:
            found.append((values(table, name, use), table.column(name, use).notices))
        except sw.SlopewiseError as error:
            found.append(str(error))
    return found


@given(
    odd_cells=st.lists(
        st.tuples(st.integers(0, 29), st.integers(0, 3), st.sampled_from(ODD_CELLS))
    ),
    odd_rows=st.lists(st.tuples(st.integers(0, 30), st.sampled_from(ODD_ROWS)), max_size=2),
    total=st.booleans(),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    stretch=st.integers(80, 400),
)
def test_long_files_read_as_short_ones_do(
    tmp_path_factory, odd_cells, odd_rows, total, separator, ending, stretch
):
    """Long files are parsed in stretches, and plain numbers without becoming text first."""
    rows = [[str(k * k), f"{k / 8}", f"{1 + k / 1000:.3f}", "uvw"[k % 3]] for k in range(30)]
    rows += [["8555", "54.375", "", ""]] * total
    for row, column, cell in odd_cells[:3]:
        rows[row][column] = cell
    lines = ["|".join(row) for row in rows]
    for row, line in odd_rows:
        lines.insert(row, line)
    path = tmp_path_factory.mktemp("long") / "data.csv"
    path.write_bytes(ending.join(["a|b|c|d", *lines, ""]).replace("|", separator).encode())
    expected = everything_read(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "STRETCH_BYTES", stretch)
        patch.setattr(cells, "JUDGED_BYTES", 50)
        assert everything_read(path) == expected


def test_limits_are_refused_quickly(save, monkeypatch):
    start = time.process_time()
    with pytest.raises(sw.SlopewiseError, match="more than 50,000 columns"):
        values(save("y," * 60_000), "y")
    with pytest.raises(sw.SlopewiseError, match="far fewer cells"):
        values(save("y," * 40_000 + "\n1" * 100_000), "y")
    assert time.process_time() - start < 5
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(sw.SlopewiseError, match="more than 1,000 bytes"):
        values(save(gzip.compress(CLEAN.encode() * 100), "a.csv.gz"), "y")


def test_parquet_file_folder_and_pattern(tmp_path):
    frame = pl.DataFrame({"y": Y, "x": X, "g": G, "__index_level_0__": X[::-1]})
    frame.write_parquet(tmp_path / "all[1].parquet")
    (tmp_path / "parts").mkdir()
    frame[:3].write_parquet(tmp_path / "parts" / "0.parquet")
    frame[3:].write_parquet(tmp_path / "parts" / "1.parquet")
    for name in ("all[1].parquet", "parts", "parts/*.parquet"):
        assert values(tmp_path / name, "y") == Y
        assert design_of("y ~ .", tmp_path / name).formula.predictors == ["x", "g"]


PIECES = [
    *(b",", b";", b"\t", b" ", b"|", b"\n", b"\n", b"\r", b'"', b"'", b"#", b"-", b".", b"%", b"("),
    *(b"1", b"2.5", b"1,234", b"1e999", b"NA", b"y", b"x", b"g", b"Total", b"1/2/2024", b"12:30"),
    *(b"\xff\xfe", b"\xef\xbb\xbf", b"\xe9", "٣".encode(), "²".encode(), b"\x0b", b"\\", b"Note:"),
]
NOISE = st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join) | st.binary(max_size=6)


@given(
    st.sampled_from(["", *SAME.values()]),
    st.lists(st.tuples(st.integers(0, 220), st.integers(0, 30), NOISE), min_size=1, max_size=3),
    st.sampled_from([FORMULA, "y ~ .", "y ~ C(x)"]),
)
def test_any_bytes_give_a_design_or_a_message(tmp_path, base, edits, formula):
    content = base if isinstance(base, bytes) else base.encode()
    for at, cut, noise in edits:
        content = content[:at] + noise + content[at + cut :]
    (tmp_path / "any.csv").write_bytes(content)
    try:
        design = design_of(formula, tmp_path / "any.csv")
    except sw.SlopewiseError:
        return
    assert np.isfinite(design.matrix(design.take(np.arange(design.n)))).all()
