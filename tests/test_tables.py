"""Data files as people save them: each gives the clean file's numbers, or names its fault."""

import datetime
import math
import re
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data import sheets
from bpinn_cli.problem.data.measurements import measurements
from bpinn_cli.problem.data.points import read_points
from bpinn_cli.problem.data.tables import read_table
from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.language.calculus import Space
from bpinn_cli.problem.schema import Problem

CLEAN = "t,x,T\n0,0.5,-1.25\n30,0.125,2e-3\n"
COLUMNS = {"t": [0, 30], "x": [0.5, 0.125], "T": [-1.25, 0.002]}
ROWS = [["t", "x", "T"], [0, 0.5, -1.25], [30, 0.125, 0.002]]
DOMAIN = Domain(("t", "x"), (0.0, 0.0), (30.0, 1.0))


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def save(content, name="data.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return save


def numbers(path, names=("t", "x", "T")):
    return {name: values.tolist() for name, values in read_table(path, names).columns.items()}


def workbook(folder, **contents):
    book = Workbook()
    for title, rows in contents.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "data.xlsx")
    return folder / "data.xlsx"


FORMS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "aligned": "% Model: bar\n% t    x      T (K)\n  0    0.5   -1.25\n 30    0.125  2e-3\n",
    "titles": 'Run 7, T against t and x\n\n# a lone " quote\nsep=,\n' + CLEAN,
    "comment names the columns": "# x, T, t\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "empty and comment rows": CLEAN.replace("\n30", "\n,,\n\n#15,0.2,9\nt,x,T\n30"),
    "units": "t [s], x (m) ,T (°C)\ns,m,°C\n0,0.5,\u22121.25\n30,0.125,2e-3",
    "another code page": CLEAN.replace("T", "T (°C)").encode("cp1252"),
    "extra columns": ',T,note,x,t,\n1,-1.25,"wet,\ncold",0.5,0,\n2,2e-3,5" bar,0.125,30,\n',
    "quoted": '"t","x","T"\n"0","0,5","-1,25"\n"30","0,125","2e-3"\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_numbers(save, form):
    assert numbers(save(FORMS[form])) == COLUMNS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t\n0,5\n1,250\n", [0.5, 1.25]),
        ("t;u\n1,250;3\n", [1.25]),
        ("t;u\n1.250;3\n0.5;4\n", [1.25, 0.5]),
        ("t,u\n1.250,3\n", [1.25]),
    ],
)
def test_other_cells_or_the_separator_settle_the_decimal_mark(save, text, expected):
    assert numbers(save(text), ["t"]) == {"t": expected}


FAULTS = [
    ("", "is empty or has no header"),
    ("0,0.5,1\n", "is empty or has no header"),
    ("t,x,T\n", "no rows of numbers"),
    ("t,x,Temp\n0,0,1\n", "no column 'T'. Known: Temp."),
    ("T,X,t\n0,0,1\n", "differ only in letter case"),
    ("t,x,T,T\n0,0,1,2\n", "more than one column named 'T'"),
    ("t,x,T\n0,0,5,1,25\n", "line 2: 5 cells under a header of 3. With decimal commas"),
    ("t x T\n0 1 2\n0 2\n", "line 3: 2 cells under a header of 3"),
    ('t,x,T\n0,0.5,"1,200"\n', "line 2, column 'T': '1,200' is ambiguous"),
    ("t;x;T\n0;0;900\n1;0;1.200\n", "line 3, column 'T': '1.200' is ambiguous"),
    ("t;x;T\n0;0,5;1.200\n", "'1.200' is ambiguous"),
    ("t;x;T\n0;0;1.234,5\n", "without a thousands separator"),
    ("t,x,T\n12:30,0,1\n", "dates and times as numbers"),
    (CLEAN + "#DIV/0!,0,1\n", "line 4, column 't': '#DIV/0!' is not a number"),
    (CLEAN + "1,0,<0.1\n", "'<0.1' is not a number"),
    (CLEAN + "1,0,1_0\n", "'1_0' is not a number"),
    (CLEAN + "1,0,1\x002\n", "line 4, column 'T'"),
    (CLEAN + "1,0,inf\n", "'inf' is not finite"),
    ('t,x,T,note\n0,0,1,"wet\n1,0,2,dry\n', "line 2: a quotation mark is not closed"),
    (CLEAN.encode("utf-16"), "not UTF-8 text"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_fault_is_named(save, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        numbers(save(content))


def test_letter_case_does_not_matter_between_distinct_names(save):
    assert numbers(save("U,X\n1,2\n"), ["x", "u"]) == {"x": [2], "u": [1]}


def test_a_long_file_keeps_its_order_and_lines(save):
    table = read_table(save("x;t\n\n" + "".join(f"0;{i},5\n" for i in range(2500))), ["t"])
    np.testing.assert_array_equal(table.columns["t"], np.arange(2500) + 0.5)
    np.testing.assert_array_equal(table.lines, np.arange(2500) + 3)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), max_size=6),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), ("|", ".")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["{}", " {} ", '"{}"']),
)
def test_numbers_come_back_exactly(save, values, marks, newline, cell):
    separator, decimal = marks
    rows = [("t", "u"), (0.5, 1), *((0.5, "" if value is None else value) for value in values)]
    text = newline.join(separator.join(map(cell.format, row)) for row in rows)
    table = read_table(save(text.replace(".", decimal)), ["u", "t"])
    expected = [1, *(math.nan if value is None else value for value in values)]
    np.testing.assert_array_equal(table.columns["u"], expected)


def test_a_workbook(tmp_path):
    data = [["Run 7"], [], *([None, *row] for row in ROWS)]
    path = workbook(tmp_path, notes=[["T is in kelvin"]], hidden=ROWS[:2], data=data)
    assert numbers(path) == COLUMNS
    assert read_table(path, ["T"]).lines.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"May": ROWS, "June": ROWS}, "sheets 'May' and 'June' both have"),
        ({"data": [*ROWS, [1, 0, "#DIV/0!"]]}, "line 4, column 'T': '#DIV/0!'"),
        ({"data": [*ROWS, [datetime.date(2024, 5, 1), 0, 1]]}, "dates and times"),
    ],
)
def test_a_workbook_fault_is_named(tmp_path, contents, message):
    with pytest.raises(InputError, match=re.escape(message)):
        numbers(workbook(tmp_path, **contents))


def test_text_named_as_a_workbook_is_refused(save):
    with pytest.raises(InputError, match="as an xlsx workbook"):
        numbers(save(CLEAN, "data.xlsx"))


def test_size_limits(save, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has a line longer than"):
        numbers(save("1," * sheets.MAX_LINE))
    monkeypatch.setattr(sheets, "MAX_BYTES", 20)
    with pytest.raises(InputError, match="larger than the limit"):
        numbers(save(CLEAN))
    with pytest.raises(InputError, match="once unpacked, is larger than the limit"):
        numbers(workbook(tmp_path, data=ROWS))


def test_missing_measurements_are_counted_and_rounding_is_removed(save):
    path = save("t,x,T\n0,1.0005,7\n1,0,\n2,0,NA\n3,0\n4,0.5,8\n")
    data = measurements(read_table(path, ["t", "x", "T"]), "T", DOMAIN, "normal")
    assert data.points.tolist() == [[0, 1], [4, 0.5]]
    assert (data.values.tolist(), data.missing) == ([7, 8], 3)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("31,0,1", "line 2: t = 31 is outside the domain, [0, 30]"),
        ("1,,1", "line 2, column 'x': the coordinate is missing"),
        ("1,0,0", "line 2, column 'T': lognormal noise needs positive"),
    ],
)
def test_a_bad_measurement_is_located(save, row, message):
    with pytest.raises(InputError, match=re.escape(message)):
        measurements(read_table(save(f"t,x,T\n{row}\n"), ["t", "x", "T"]), "T", DOMAIN, "lognormal")


def test_points_follow_the_domain_s_order(save):
    problem = Problem(DOMAIN, Space(DOMAIN.coordinates, {}), frozenset(), {}, (), ())
    assert read_points(save("x,t\n0.5,3\n"), problem).points.tolist() == [[3, 0.5]]
    assert read_points(pd.DataFrame({"x": [0.5], "t": [3]}), problem).points.tolist() == [[3, 0.5]]
    with pytest.raises(InputError, match="'left' is not a number"):
        read_points(pd.DataFrame({"x": ["left"], "t": [3]}), problem)


def test_a_formula_without_a_stored_value_is_refused_where_it_is_needed(tmp_path):
    for rows, line in (([["=1", "=1", "=1"]], 2), ([ROWS[1], [], [1, None, "=A2*2"]], 4)):
        with pytest.raises(InputError, match=f"line {line}, .* a formula with no stored value"):
            numbers(workbook(tmp_path, data=[ROWS[0], *rows]))
    path = workbook(tmp_path, data=[[*row, "=1+1"] for row in ROWS])
    assert numbers(path) == COLUMNS


def test_a_formulas_stored_value_is_read_even_when_it_is_empty(tmp_path):
    path = workbook(tmp_path, data=[ROWS[0], [0, "=1+1", '=""']])
    with ZipFile(path) as old, ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            content = re.sub(rb"1\+1</f><v ?(/|></v)>", b"1+1</f><v>2</v>", old.read(name))
            new.writestr(name, content.replace(b'<c r="C2">', b'<c r="C2" t="str">'))
    read = numbers(tmp_path / "saved.xlsx")
    assert read["x"] == [2] and math.isnan(read["T"][0])
