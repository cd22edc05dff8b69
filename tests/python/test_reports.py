"""Reports of a real tune, as their readers take them."""

import csv
import html
import json
import os
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from sparsesmith._paths import PROGRAM

LABEL = '=1+1 <img src="x" onerror="document.title = 1"> ' + "w" * 200

# Loads the report in a frame of each width, and writes down what it finds.
MEASURE = """<body><pre id=found></pre>{frames}<script>
const brightness = (colour) => colour.match(/\\d+/g).slice(0, 3).reduce((sum, x) => sum + x / 3, 0);
onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map((frame) => {{
  const page = frame.contentDocument, style = frame.contentWindow.getComputedStyle(page.body);
  const spills = (text) => {{
    const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
    return inner.right > outer.right + 1 || inner.left < outer.left - 1;
  }};
  const [table, chart] = ["table", "figure"].map(
    (tag) => page.querySelector(".overview " + tag).getBoundingClientRect());
  return {{
    covered: table.right > chart.left && table.bottom > chart.top,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    charts: [...page.querySelectorAll("svg")].filter((svg) => svg.getBoundingClientRect().width > 100).length,
    clipped: [...page.querySelectorAll("svg text")].filter(spills).map((text) => text.textContent),
    active: page.querySelectorAll("script, img, link, [src], [onerror], [href]:not([href^='#'])").length,
    ink: brightness(style.color), paper: brightness(style.backgroundColor), text: page.body.innerText,
  }};
}}));</script>"""


def run(db, *arguments):
    command = [PROGRAM, *arguments, "--db", db]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    db = tmp_path_factory.mktemp("reports") / "tuning.db"
    shape = ["--inputs", "500", "--width", "64", "--max-active", "16", "--batch", "600"]
    run(db, "tune", *shape, "--device", "cpu", "--budget", "2s", "--label", LABEL)
    return db


@pytest.fixture(scope="session")
def report(tuned):
    return lambda name: run(tuned, "report", "--format", name)


def measure_in_a_browser(report, tmp_path, dark=False):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    source = html.escape(report)
    frames = "".join(f'<iframe width={width} srcdoc="{source}"></iframe>' for width in (340, 800, 1040, 1300))
    (tmp_path / "measure.html").write_text(
        "<!doctype html><meta charset=utf-8>" + MEASURE.format(frames=frames)
    )
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", *offline]
    command += ["--force-dark-mode"] * dark + ["--dump-dom", (tmp_path / "measure.html").as_uri()]
    page = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    frames = json.loads(html.unescape(re.search('<pre id="found">(.*?)</pre>', page, re.DOTALL)[1]))
    assert len(frames) == 4
    return frames


@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
def test_the_html_report_in_a_browser(report, tmp_path, dark):
    for frame in measure_in_a_browser(report("html"), tmp_path, dark):
        assert (frame["overflow"], frame["active"], frame["clipped"]) == (0, 0, [])
        assert frame["charts"] >= 9
        assert LABEL in frame["text"]
        assert (frame["ink"] - frame["paper"]) * (1 if dark else -1) > 150


@pytest.mark.parametrize(("slowdown", "label"), [(1.999, "+100%"), (88.84, "89x"), (88888, ">999x")])
def test_the_table_and_the_charts_have_room_for_their_widest_labels(tuned, tmp_path, slowdown, label):
    with sqlite3.connect(tuned) as original, sqlite3.connect(tmp_path / "wide.db") as db:
        original.backup(db)
        db.execute("UPDATE winners SET time_us = 888.8")
        db.execute(
            "UPDATE trials SET time_us = 888.8 * iif(config IN (SELECT config FROM winners), 1, ?)",
            [slowdown],
        )
        for table in ("trials", "winners"):
            db.execute(f"UPDATE {table} SET config = replace(config, 'cpu_slices', 'gathered_product')")
            db.execute(f"UPDATE {table} SET config = replace(config, 'threads=1', 'threads=column_major')")
        db.execute("UPDATE runs SET facts = 'l1_ceiling=888800' || char(10) || facts")
        # The default net's shape has the longest word that the overview shows.
        db.execute("UPDATE runs SET preset = 'tables=59808,4560,24576/768'")
    for frame in measure_in_a_browser(run(tmp_path / "wide.db", "report", "--format", "html"), tmp_path):
        assert {label, "888.8 GB/s", "gathered_product", "column_major"} <= set(frame["text"].splitlines())
        assert (frame["overflow"], frame["clipped"], frame["covered"]) == (0, [], False)


def test_csv_json_and_t4_hold_the_same_trials(report):
    rows = list(csv.DictReader(report("csv").splitlines()))
    results = json.loads(report("json"))["results"]
    trials = [trial for result in results for trial in result["trials"]]
    assert [row["config"] for row in rows] == [trial["config"] for trial in trials]
    assert [row["config"] for row in rows if row["winner"] == "1"] == [r["winner"]["config"] for r in results]
    assert {row["label"] for row in rows} == {"'" + LABEL}
    milliseconds = [item["measurements"][0]["value"] for item in json.loads(report("t4"))["results"]]
    assert milliseconds == pytest.approx([trial["time_us"] / 1000 for trial in trials])


def test_the_json_report_follows_its_documented_schema(report):
    schema = json.loads((Path(__file__).parents[2] / "docs/report-schema.json").read_text())
    pytest.importorskip("jsonschema").validate(json.loads(report("json")), schema)


def test_the_t4_report_is_valid(report):
    schema = Path(os.environ.get("SPARSESMITH_TEST_DATA", ""), "spaces/t4-results-schema.json")
    if not schema.is_file():
        pytest.skip("needs spaces/t4-results-schema.json under SPARSESMITH_TEST_DATA")
    pytest.importorskip("jsonschema").validate(json.loads(report("t4")), json.loads(schema.read_text()))
