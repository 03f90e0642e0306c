"""Dates in the domain, in files and in points."""

import re
from datetime import datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from bpinn_cli.errors import InputError
from bpinn_cli.problem.clock import Clock
from bpinn_cli.problem.data.dating import Calendar
from bpinn_cli.problem.data.points import read_points
from bpinn_cli.problem.data.stamps import read_stamp
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.results.tables import frame_as_csv

JUNE = "[2026-06-01, 2026-06-11]"
FORMATS = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000", "%Y/%m/%d %H:%M:%S", "%Y%m%dT%H%M%S"),
    *("%d %b %Y %H:%M:%S", "%d-%b-%Y %I:%M:%S %p", "%B %d, %Y, %I:%M:%S%p"),
    *("%a, %d %B %Y at %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%d.%m.%y %H:%M:%S"),
]


@pytest.fixture
def read(tmp_path):
    def read(*stamps, interval=JUNE, more="", keys="", file="data.csv"):
        rows = "".join(f'"{stamp}",1\n' for stamp in stamps)
        (tmp_path / "data.csv").write_text(f"t,u\n{rows}", encoding="utf-8")
        text = (
            f"domain: {{t: {interval}}}\ntime_unit: hours\nfields: {{u: [t]}}\n"
            f"equations: [u_t = -u]\nobservations: [{{file: {file}, column: u, {keys}}}]\n{more}"
        )
        return parse_problem(text, "p.yaml", tmp_path).problem

    return read


def times(problem):
    return problem.observations[0].data.points[:, 0].tolist()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.integers(0, 40 * 365 * 86_400), st.sampled_from(FORMATS), st.integers(-48, 56))
def test_a_stamp_reads_back_in_any_spelling_and_zone(seconds, spelling, quarters):
    clock = Clock(datetime.fromisoformat("2000-01-01T00:00Z"), "second", "dmy")
    local = datetime(2000, 1, 1) + timedelta(seconds=seconds + 900 * quarters)
    zone = f"{'-' if quarters < 0 else '+'}{abs(quarters) // 4:02}:{abs(quarters) % 4 * 15:02}"
    (found,) = Calendar().times([local.strftime(spelling) + zone], clock, 2e9, str)
    assert found == seconds == clock.times(clock.dates([found]))[0]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*"0123459-/.:, T+Z", "2026", "Jun", "pm", "12", "٣"]), max_size=14)
)
def test_any_text_is_a_stamp_or_none(parts):
    stamp = read_stamp("".join(parts))
    assert stamp is None or 0 <= stamp.microseconds <= 86_400e6


@pytest.mark.parametrize(
    ("stamp", "hours"),
    [
        *(("02/06/2026 14:00", 38), ("6/2/2026 2:00 PM", 38), ("06/02/26 02:00:00 PM", 38)),
        *(("2nd June 2026 2pm", 38), ("2 Jun 2026", 24), ("20260602", 24), ("1.5", 1.5)),
        *(("2026-06-02 12:30 AM", 24.5), ("2026-06-01 24:00", 24), ("2026-06-02T00:00Z", 24)),
    ],
)
def test_spellings(read, stamp, hours):
    assert times(read(stamp)) == [hours]


def test_a_date_that_could_be_read_two_ways(read):
    year = "[2026-01-01, 2027-01-01]"
    with pytest.raises(InputError, match=r"line 3.*ambiguous: it may be 2 January 2026 or 1 Feb"):
        read("01/01/2026", "02/01/2026", interval=year)
    assert times(read("02/01/2026", "13/01/2026", interval=year)) == [24, 288]
    assert times(read("01/02/2026", interval=year, more="date_order: month_first")) == [24]


def test_zones(read):
    stamps = ("2026-06-01 03:00+02:00", "2026-06-01 03:00 UTC", "2026-06-01 03:00")
    assert times(read(*stamps, interval="[2026-06-01 00:00+01:00, 2026-06-11]")) == [2, 4, 3]
    problem = read(stamps[0])
    assert times(problem) == [3]
    assert read_points(pd.DataFrame({"t": [stamps[1]]}), problem).points.tolist() == [[5]]


def test_a_workbook_with_a_date_and_a_time_of_day(read, tmp_path):
    book, moment = Workbook(), datetime(2026, 6, 2, 14, 30)
    book.active.append(["t", "Date", "Time", "u"])
    book.active.append([moment, moment.date(), moment.time(), 1])
    book.save(tmp_path / "data.xlsx")
    assert times(read(file="data.xlsx")) == [38.5]
    assert times(read(file="data.xlsx", keys="coordinates: {t: [Date, Time]}")) == [38.5]


def test_dates_in_events_conditions_and_points(read):
    more = (
        "events: [{times: [2026-06-02 06:00, 40], set: u = 0}]\n"
        "conditions: [{at: t = 2026-06-03, holds: u = 1}]"
    )
    problem = read("2026-06-02", more=more)
    assert [float(event.time) for event in problem.events] == [30, 40]
    assert str(problem.relations[1].region) == "t = 48"
    points = read_points(pd.DataFrame({"t": pd.to_datetime(["2026-06-02 06:00"])}), problem)
    assert points.points.tolist() == [[30]]
    table = pd.DataFrame(points.shown | {"u": [0.5]})
    assert "".join(frame_as_csv(table)) == "t,u\n2026-06-02 06:00:00,0.5\n"


@pytest.mark.parametrize(
    ("stamps", "keys", "message"),
    [
        (["2026-06-02", "2026-06-31"], {}, "line 3, column 't': '2026-06-31' is not a time stamp"),
        (["2026-06-02 10:00 CEST"], {}, "with a zone, if any, such as Z"),
        (["2026-06-02 10:00Z", "2026-06-02 10:00+01"], {}, "needs its zone too"),
        (["13/06/2026", "06/13/2026"], {}, "line 3, column 't': '06/13/2026' has day and month"),
        (["2026-07-01"], {}, "line 2: t = 720 is outside the domain"),
        (["46174.5", "46175", "46176"], {}, "a spreadsheet's day numbers"),
        (["2026-06-02"], {"interval": "[0, 9]"}, "two dates as t's interval"),
        (["1"], {"interval": "[01/06/2026, 02/06/2026]"}, "ambiguous"),
        (["1"], {"interval": "[2026-06-01, 9]"}, "'9' is not a time stamp"),
        (["1"], {"more": "definitions: {a: t - 2026-10-11}"}, "2026-10-11 is a date"),
        (["1"], {"more": "definitions: {a: 'min(t, 2026-06-03)'}"}, "2026-06-03 is a date"),
        (["1"], {"more": "derived: {a: 'at(u, t=2026-06-03 - 1)'}"}, "2026-06-03 is a date"),
        (["1"], {"more": "derived: {a: 'at(u, t=2026-07-01)'}"}, "t = 720, outside the domain"),
    ],
)
def test_a_mistake_is_explained(read, stamps, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(*stamps, **keys)


def test_arithmetic_is_no_date(read):
    assert read("0", interval="[0, 1.5/1000]").domain.upper == (0.0015,)
    (event,) = read("0", more="events: {times: 1.5/24, set: u = 0}").events
    assert float(event.time) == 0.0625


def test_dates_need_a_unit():
    with pytest.raises(InputError, match="needs a 'time_unit'"):
        parse_problem(f"{{domain: {{t: {JUNE}}}, fields: {{u: t}}, observations: []}}", "p", None)


@pytest.mark.parametrize(
    ("value", "hours"),
    [
        ("at(u, t=2026-06-03)", [48]),
        ("at(u, t = 2026-06-03 2:30 PM)", [62.5]),
        ("at(u, t=10/6/2026)", [216]),
        ("at(u, t=30/24)", [1.25]),
        ("integral(u, t, 2026-06-02, 2026-06-03T06:00:00)", [24, 54]),
    ],
)
def test_a_place_may_be_a_date(read, value, hours):
    derived = read("1", more=f"derived: {{a: '{value}'}}").derived["a"]
    assert [float(place) for place in derived.args[2:]] == hours
