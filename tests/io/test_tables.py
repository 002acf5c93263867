"""Tables as people save them give the clean table's values, or a message that names the cause."""

import datetime
import pickle
import re
import tracemalloc
import zipfile

import numpy as np
import pytest

pytest.importorskip("pyarrow")
pytest.importorskip("fsspec")

import gpupca
from gpupca import InputError, open_files
from tests.support import command, peak_bytes

CLEAN = "town,rain,people\nAyr,13.2,2360\nBath,10,263\nCork,8.125,1294\nDiss,-0.5,190\nEly,9,276\n"
VALUES = [[13.2, 2360], [10, 263], [8.125, 1294], [-0.5, 190], [9, 276]]
TOWNS = ["Ayr", "Bath", "Cork", "Diss", "Ely"]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [HEADER.split(","), *([town, *row] for town, row in zip(TOWNS, VALUES, strict=True))]


@pytest.fixture
def table(tmp_path):
    def write_and_open(text, suffix=".csv", **options):
        path = tmp_path / f"t{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_files(path, **options)

    return write_and_open


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("python_calamine")
    openpyxl = pytest.importorskip("openpyxl")

    def write_and_open(sheets, **options):
        book = openpyxl.Workbook(write_only=True)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return open_files(tmp_path / "t.xlsx", **options)

    return write_and_open


def values(reader):
    stacked = np.vstack([batch.values for batch in reader.batches(2)])
    assert stacked.shape == (reader.n_rows, reader.n_features)
    return stacked.tolist()


def labels(reader, name):
    return [text for batch in reader.batches(2, labels=True) for text in batch.labels[name]]


def assert_refused(message, table, text, **options):
    """The message is as the command words it. Python's names keywords, and survives pickling."""
    with pytest.raises(InputError) as caught:
        table(text, **options)
    assert "--" not in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args
    flags = [word for name, value in options.items() for word in (f"--{name}", *np.ravel(value))]
    status, errors = command("fit", "t.csv", *flags)
    assert status == 1
    assert re.search(message, errors)


def each_line(template, text=CLEAN):
    return "".join(template.format(line=line, i=i) for i, line in enumerate(text.splitlines()))


SAME = {
    "clean": CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "full-width digits": CLEAN.replace("13.2", "\uff11\uff13\uff0e\uff12"),
    "minus sign": CLEAN.replace("-0.5", "\u22120.5"),
    "trailing minus": CLEAN.replace("-0.5", "0.5-"),
    "trailing minus and commas": GERMAN.replace("-0,5", "0,50-"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": each_line("  {line} \n").replace(",", "   "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "decimal commas and thousands": GERMAN.replace("2360", "2.360").replace("1294", "1 294"),
    "quoted thousands": CLEAN.replace("2360", '"2,360"'),
    "formats": CLEAN.replace("13.2", "$13.20").replace("-0.5", "(0.50)").replace("190", "1.9E2"),
    "blank rows": CLEAN.replace("Cork", "\n  \n,,\nCork") + ",,\n\n",
    "blank columns": each_line(",{line},,\n"),
    "title": "Rain, by town\n\n" + CLEAN,
    "padded title": "Rain in 2020,,\n,,\n" + CLEAN,
    "export details": "Exported,2020-01-31\nRows,5\n" + CLEAN,
    "group names": ",Measured,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "row numbers": "n" + each_line("{i},{line}\n")[1:],
    "filtered index": each_line("{i}{i},{line}\n")[2:],
    "identifiers": each_line("{line},{i}{i}\n").replace("00", "SampleID"),
    "dates": each_line("{line},0{i}.02.2020\n").replace("00.02.2020", "when"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_saved_another_way(table, text):
    reader = table(text)
    assert reader.feature_names == ("rain", "people")
    assert values(reader) == VALUES
    assert labels(reader, "town") == TOWNS


@pytest.mark.parametrize("text", [BODY, "Rain\n" + BODY, GERMAN.split("\n", 1)[1]])
def test_no_header(table, text):
    assert values(table(text)) == VALUES
    assert values(table(text, exclude=["column_2"])) == [row[1:] for row in VALUES]


def test_headers_written_by_r_and_numpy(table):
    reader = table("rain people\n" + BODY.replace(",", " "), ".txt")
    assert (reader.feature_names, values(reader)) == (("rain", "people"), VALUES)
    assert table("# a b\n1.5 2\n7 3\n", ".txt").feature_names == ("a", "b")


WORDS = "rain,people\n" + each_line("{line},{i}{i}\n", "ND\nND\nND\n0.5")
AMBIGUOUS = {
    "units": (f"{HEADER}\n,mm,n\n{BODY}", "--skip-lines 2", {"skip_lines": [2]}),
    "dashes for units": (f"{HEADER}\n,-,-\n{BODY}", "--skip-lines 2", {"skip_lines": [2]}),
    "two headers": (f"where,wet,big\n{CLEAN}", "--header 2", {"header": 2}),
    "totals": (CLEAN + "Total,,4383\n", "--skip-lines 7", {"skip_lines": [7]}),
    "subtotals": (CLEAN.replace("Cork", "Subtotal,1,2\nCork"), "line 4", {"skip_lines": [4]}),
    "unnamed totals": (CLEAN + ",39.8,4383\n", "line 7.*sums", {"skip_lines": [7]}),
    "totals on top": (f"{HEADER}\nUK,39.825,4383\n{BODY}", "line 2.*sums", {"skip_lines": [2]}),
    "totals with commas": (GERMAN + "Alle;39,825;4.383\n", "line 7.*sums", {"skip_lines": [7]}),
    "averages": (CLEAN + "Mean,7.9,876\nSD,5,950\n", "line 7", {"skip_lines": [7, 8]}),
    "a town called Total": (CLEAN.replace("Ely", "Total"), "--keep-totals", {"keep_totals": True}),
    "footer": (CLEAN + "Source: a survey\n", "--skip-lines 7", {"skip_lines": [7]}),
    "long row": (CLEAN + "Frome,1,5,20\n", "line 7 of t.csv has 4", {"skip_lines": [7]}),
    "open quote": (CLEAN.replace("Cork", '"Note\nCork'), "line 4.*quotes", {"skip_lines": [4]}),
    "years under a header": (f"{HEADER}\n,2019,2020\n{BODY}", "--header 2", {"header": 2}),
    "wavelengths": ("town,450,52000\n" + BODY, "--header 1", {"header": 1}),
    "column numbers": ("town,0,1\n" + BODY, "--header 1", {"header": 1}),
}


@pytest.mark.parametrize(("text", "message", "remedy"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_ambiguous_file_names_a_remedy_that_works(table, text, message, remedy):
    assert_refused(message, table, text)
    assert values(table(text, **remedy)) == VALUES


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no rows"),
        ("a,b\nx,y\nz,w\n", {}, "No column of numbers"),
        (CLEAN.replace("13.2", "about 13"), {}, "'about 13' in column 'rain' on line 2"),
        (BODY.replace("13.2", "oops"), {}, "--header none"),
        (CLEAN.replace("263", "2-"), {}, "'2-' in column 'people'"),
        (CLEAN.replace("263", "5.-"), {}, r"'5\.-' in column 'people'"),
        (CLEAN.replace("263", "$5-"), {}, r"'\$5-' in column 'people'"),
        (GERMAN.replace("263", "1.200,-"), {}, r"'1\.200,-' in column 'people'"),
        (WORDS, {}, "'ND' in column 'rain'.*--na ND"),
        ("a,b\n5 kg,1\n7 kg,5\n9 kg,2\n", {}, "'5 kg' in column 'a'"),
        (GERMAN.replace("13,2", "13.2"), {}, "line 2.*point.*line 5.*comma"),
        (GERMAN, {"decimal": "."}, "'13,2' on line 2"),
        (CLEAN, {"columns": ["snow"]}, "no column 'snow'.*'town', 'rain', 'people'"),
        (CLEAN, {"exclude": ["snow"]}, "--exclude"),
        (CLEAN, {"columns": ["rain", "rain"]}, "repeats"),
        (CLEAN, {"columns": ["town"]}, "'Ayr' in column 'town'"),
        (CLEAN, {"header": 0}, "from 1"),
        (CLEAN, {"header": 50}, "past the end"),
        (CLEAN, {"encoding": "klingon"}, "unknown"),
        (CLEAN, {"delimiter": "ab"}, "one character"),
    ],
)
def test_errors(table, text, options, message):
    assert_refused(message, table, text, **options)


def test_braces_in_a_cell_stay_text_in_the_message(table):
    assert_refused(r"'\{header\}' in column 'rain'", table, CLEAN.replace("8.125", "{header}"))


def test_decimal_mark_is_not_guessed(table):
    text = "a;b\n1.234;5\n2.500;7\n"
    with pytest.raises(InputError, match=r"'1\.234' on line 2.*open_files\(\.\.\., decimal=','\)"):
        table(text)
    assert values(table(text, decimal=".")) == [[1.234, 5], [2.5, 7]]
    assert values(table(text, decimal=",")) == [[1234, 5], [2500, 7]]


@pytest.mark.parametrize("gap", ["", "n/a", "NA", "NaN", "#DIV/0!", "#N/A", "-", "-999"])
def test_missing_cell_is_nan_on_its_real_line(table, gap):
    text = "Rain\n\n" + CLEAN.replace("Ayr", '"Ayr\nNorth"').replace("Cork,8.125", f"\nCork,{gap}")
    (batch,) = table(text, na=["-999"]).batches(10)
    assert np.argwhere(np.isnan(batch.values)).tolist() == [[2, 0]]
    assert batch.locate(2) == "line 8 of t.csv"


def test_labels_keep_their_text_and_are_explained(table):
    text = (
        "n,code,car,x,y,x\n1,007,911,5,1.50,3\n2,120,=1+1,2,2.0,9\n3,045,NA,8,7,4\n4,300,Ka,1,1,1\n"
    )
    reader = table(text, exclude=["y"])
    assert reader.feature_names == ("x", "x_6")
    assert labels(reader, "code") == ["007", "120", "045", "300"]
    assert labels(reader, "car") == ["911", "=1+1", "NA", "Ka"]
    assert labels(reader, "y") == ["1.50", "2.0", "7", "1"]
    assert "Kept as labels (a running number): 'n'." in reader.notes
    assert values(table(text, columns=["y", "n"])) == [[1.5, 1], [2, 2], [7, 3], [1, 4]]


def test_one_row_and_one_column(table):
    assert values(table("a,b\n1,2\n")) == [[1, 2]]
    assert values(table("a\n1.5\n7\n")) == [[1.5], [7]]


def test_doubles_round_trip(table):
    rng = np.random.default_rng(0)
    data = (rng.normal(size=(40, 5)) * 10.0 ** rng.integers(-300, 300, (40, 5))).tolist()
    assert values(table("\n".join(",".join(map(repr, row)) for row in data))) == data


def long_table(n_rows):
    return "a,b\n" + "1.5,2\n0.5,7\n" * (n_rows // 2)


def test_last_line_is_checked_like_the_first(table):
    with pytest.raises(InputError, match="'oops' in column 'b' on line 60002"):
        table(long_table(60_000) + "1,oops\n")
    with pytest.raises(InputError, match="totals on line 60002"):
        table(long_table(60_000) + "60000,270000\n")


def test_memory_does_not_grow_with_the_rows(table, tmp_path):
    def read():
        return sum(len(batch.values) for batch in open_files("t.csv").batches(100))

    def peak(n_rows):
        (tmp_path / "t.csv").write_text(("1.5," * 99 + "2\n" + "0.5," * 99 + "7\n") * (n_rows // 2))
        n_read, peak = peak_bytes(read)
        assert n_read == n_rows
        return peak

    table(CLEAN)  # for the imports
    bytes_per_further_cell = (peak(16_000) - peak(8000)) / (8000 * 100)
    assert bytes_per_further_cell < 4


@pytest.mark.parametrize("text", [CLEAN + "Frome,1,2\n", HEADER, CLEAN.replace("263", "x")])
def test_file_changed_between_passes(table, tmp_path, text):
    reader = table(CLEAN)
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match="changed"):
        values(reader)


def test_workbook(workbook):
    rows = [[], ["Rain"], *([None, *row, datetime.date(2020, 1, 31)] for row in ROWS)]
    rows[2][-1] = "day"
    rows[4][2] = "#DIV/0!"
    reader = workbook({"Notes": [["Version", 2]], "Data": rows})
    np.testing.assert_array_equal(values(reader), [VALUES[0], [np.nan, 263], *VALUES[2:]])
    assert labels(reader, "day") == ["2020-01-31"] * 5
    assert next(reader.batches(5)).locate(1) == "row 5 of sheet 'Data' in t.xlsx"


def test_workbook_with_several_tables(workbook):
    sheets = {"Old": ROWS[:4], "New": ROWS}
    for options in ({}, {"sheet": "Newer"}):
        with pytest.raises(InputError, match="'Old', 'New'"):
            workbook(sheets, **options)
    assert values(workbook(sheets, sheet="New")) == VALUES


def test_text_in_a_workbook_does_not_change_its_true_numbers(workbook):
    rows = [["a", "b"], [2.875, "12,5"], [1.125, "3"]]
    assert values(workbook({"Data": rows})) == [[2.875, 12.5], [1.125, 3]]


def test_damaged_workbook(table):
    pytest.importorskip("python_calamine")
    with pytest.raises(InputError, match="not a workbook"):
        table(CLEAN, ".xlsx")


def test_missing_codes_match_by_value(table, workbook):
    text = "a;b\n-999;1.5\n-999.0;7\n-999.000;2\n-9.99e2;4\n-999.5;3\n"
    expected = [[np.nan, 1.5], [np.nan, 7], [np.nan, 2], [np.nan, 4], [-999.5, 3]]
    for code in ("-999", "-999.00"):
        for marked in (text, text.replace(".", ",")):
            np.testing.assert_array_equal(values(table(marked, na=[code])), expected)
        rows = [["a", "b"], [-999, 1.5], ["-999.0", 7], [-999.0, 2], ["-999", 4], [-999.5, 3]]
        np.testing.assert_array_equal(values(workbook({"Data": rows}, na=[code])), expected)


def as_read_by(model, data):
    """The values, by way of a model that keeps every component."""
    return model.inverse_transform(model.transform(data))


@pytest.mark.parametrize(
    ("text", "usual", "first"),
    [
        ("a;b\n1,234;5\n2,500;7\n", ",", 1.234),
        ("a;b\n1,234;5\n2,500;7\n", ".", 1234),
        ("a;b\n1.234;5\n2.5;7\n", ",", 1.234),
        ("a;b\n1.234;5\n2,5;7\n", ".", 1234),
        ("a;b\n1;5\n2;7\n", ",", 1),
    ],
)
def test_a_remembered_mark_decides_only_what_is_ambiguous(table, tmp_path, text, usual, first):
    model = gpupca.fit(table("a;b\n1.5;5\n7.5;2\n3;3\n".replace(".", usual)))
    assert model.decimal == usual
    (tmp_path / "u.csv").write_text(text)
    assert as_read_by(model, "u.csv")[0, 0] == pytest.approx(first)


def test_whole_numbers_settle_no_mark(table):
    assert table("a;b\n1;5\n7;2\n").decimal == ""


def test_remembered_codes_yield_to_options_and_leave_other_formats(table, tmp_path):
    model = gpupca.fit(table("a;b\n1,5;5\n7,5;2\n3;3\n-9;1\n", na=["-9"]), missing="drop")
    (tmp_path / "u.csv").write_text("b,a,c\n5,-9,1\n7,2.5,0.5\n")
    for data in ("u.csv", open_files("u.csv")):
        np.testing.assert_allclose(as_read_by(model, data), [[np.nan, np.nan], [2.5, 7]])
    files = open_files("u.csv", na=7)
    assert files.missing_codes == ("7",)
    np.testing.assert_allclose(as_read_by(model, files), [[-9, 5], [np.nan, np.nan]])
    np.save("x.npy", [[-9.0, 1]])
    np.testing.assert_allclose(as_read_by(model, "x.npy"), [[-9, 1]])


@pytest.mark.parametrize("separator", ",\t; ")
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize(("opens", "closes"), [(1, 5), (2, 3), (0, 3)])
def test_stray_quotes_do_not_merge_rows(table, separator, column, opens, closes):
    rows = [list(map(str, row[1:])) for row in ROWS]
    for i, row in enumerate(rows):
        row.insert(column, {opens: '"tall', closes: '6"'}.get(i, f"name{i}"))
    with pytest.raises(InputError, match=f"quote on line {opens + 1} .* line {closes + 1}"):
        table("\n".join(map(separator.join, rows)), ".txt")


@pytest.mark.parametrize("note", ["a\nb", "12, High St\nAyr, 5", "a,b\nc,d", "x\n1, 2\n\n3, 4"])
@pytest.mark.parametrize("column", [0, 1, 2])
def test_quoted_cells_may_span_lines(table, note, column):
    rows = [list(map(str, row[1:])) for row in ROWS]
    for i, row in enumerate(rows):
        row.insert(column, f'"{note}"' if i == 2 else f"name{i}")
    reader = table("\n".join(map(",".join, rows)))
    assert values(reader) == VALUES
    assert labels(reader, "name0")[1] == note


@pytest.mark.parametrize("cell", ["1,", "1 ", "1.2345678901234567,"])
def test_line_past_the_limits(table, cell):
    with pytest.raises(InputError, match=r"line 2 of t\.csv is past the limit"):
        table("a,b\n" + cell * 2_000_001)


@pytest.mark.parametrize("stray", ["CV1000000", "C1000000", "XFD100"])
def test_stray_cell_far_from_the_table(tmp_path, stray):
    pytest.importorskip("python_calamine")
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["XFD1000000"].number_format = "0.0"  # formatted, but empty
    book.create_sheet("Other")[stray] = "x"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"Sheet 'Other'.*stray cells"):
        open_files(tmp_path / "t.xlsx")
    assert values(open_files(tmp_path / "t.xlsx", sheet="Sheet")) == VALUES


@pytest.mark.parametrize(
    "stray",
    [
        b'<row r="9"><c t="n" r="T1000000"><v>1</v></c><c r="A9"><v>1</v></c></row>',
        b"<x:row xmlns:x='x' r='1000000'>\n <x:c r='T1000000'>\n <x:v>1</x:v></x:c></x:row>",
        b'<row r="999999"/><row>' + b"<c/>" * 19 + b"<c><v>1</v></c></row>",
    ],
)
def test_stray_cell_however_its_xml_is_written(workbook, tmp_path, stray):
    workbook({"Data": ROWS})
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(tmp_path / "u.xlsx", "w") as new,
    ):
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b"</sheetData>", stray + b"</sheetData>"))
    with pytest.raises(InputError, match="row 1000000 and column 20"):
        open_files(tmp_path / "u.xlsx")


def test_stray_cells_without_addresses(workbook, tmp_path):
    workbook({"Data": ROWS})
    stray = b'<row r="1000000">' + b"<c><v>1</v></c>" * 20 + b"</row></sheetData>"
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(tmp_path / "u.xlsx", "w") as new,
    ):
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b"</sheetData>", stray))
    with pytest.raises(InputError, match="row 1000000 and column 20"):
        open_files(tmp_path / "u.xlsx")


def test_one_long_text_shared_by_many_cells(workbook, tmp_path):
    workbook({"Data": ROWS})
    rows = b'<row><c t="s"><v>0</v></c></row>' * 1000 + b"</sheetData>"
    texts = "xl/sharedStrings.xml"
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(tmp_path / "u.xlsx", "w") as new,
    ):
        for part in set(old.namelist()) - {texts}:
            new.writestr(part, old.read(part).replace(b"</sheetData>", rows))
        new.writestr(texts, f"<sst><si><t>{'x' * 32_000}</t></si></sst>")
    with pytest.raises(InputError, match="bytes of text"):
        open_files(tmp_path / "u.xlsx")


def test_workbook_that_unpacks_too_far(workbook, tmp_path):
    workbook({"Data": ROWS})
    with zipfile.ZipFile(tmp_path / "t.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", b" " * (12 << 20))
    with pytest.raises(InputError, match="unpacks to"):
        open_files(tmp_path / "t.xlsx")


def test_long_integers_that_a_workbook_has_rounded(workbook):
    times = [1_700_000_000_000_000_000 + 1001 * step for step in (5, 1, 9, 2)]
    with pytest.raises(InputError, match=r"column 't'.*last digits"):
        workbook({"Data": [["t"], *([time] for time in times)]})
    assert workbook({"Data": [["t"], *([str(time)] for time in times)]}).origin is not None
    assert values(workbook({"Data": [["t"], [3e17], [5.5], [2e18]]})) == [[3e17], [5.5], [2e18]]


def test_long_labels_are_read_a_few_at_a_time(table):
    reader = table("text,a\n" + f"{'word ' * 2000},1.5\n" * 1000)
    tracemalloc.start()
    try:
        assert len(next(reader.batches(1000)).values) == 1000
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
