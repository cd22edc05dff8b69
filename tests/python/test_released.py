"""What was written for, or by, the last release keeps working. The released files are taken from git."""

import ctypes
import io
import json
import re
import sqlite3
import subprocess
import tarfile
from pathlib import Path

import pytest

from sparsesmith._paths import LIBRARY, PROGRAM

ROOT = Path(__file__).parents[2]
LAST_RELEASE = "e92f916"

SHAPE = "--device cpu --inputs 200 --width 24 --batch 100"
COMMAND_LINES = [
    f"tune {SHAPE} --max-active 8 --budget 500ms --seed 1 --strategy random --label first",
    f"tune {SHAPE} --max-active 8 --budget 0.5 --force --max-memory 4G --timeout 15s",
    f"bench {SHAPE} --max-active 8 --json --config cpu_slices(threads=1)",
    f"verify {SHAPE} --max-active 8 --values --no-bias --activation clipped_relu",
    f"verify {SHAPE} --max-active 8 --dtype bfloat16 --index-type int64",
    f"verify {SHAPE} --max-active 8 --op double-transformer --psqt 4 --deterministic",
    f"verify {SHAPE} --max-active 8 --tables 80,120/10 --rounding other",
    f"verify {SHAPE} --max-active 8 --op embedding-bag --pooling sum --offsets --gradient sparse",
    f"verify {SHAPE} --max-active 8 --op embedding-bag --values-gradient",
    f"verify {SHAPE} --op embedding-linear --outputs 8 --tf32",
    f"verify {SHAPE} --op embedding --gradient none",
    f"verify {SHAPE} --max-active 1 --op prepared-table",
    "verify --device cpu --preset halfka-128 --batch 64",
    f"record {SHAPE} --max-active 8 --backward --fix threads=1 -o space.json",
    "replay space.json --evals 5 --seeds 2 --lookahead 2 --include-failed --noisy --json",
    *(
        f"report --format {name} --device cpu --op sparse-linear"
        for name in ("text", "json", "csv", "md", "html", "t4")
    ),
    "report -o report.html",
    "db export exported.db",
    "db import exported.db --db other.db",
    "compare exported.db other.db --fail-on-regression",
    *("db list", "db check", "db prune", "devices", "presets", "doctor", "--version"),
]


@pytest.fixture
def released(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs the repository's history")
    archive = subprocess.check_output(
        ["git", "-C", ROOT, "archive", LAST_RELEASE, "include", "examples", "tests/api"]
    )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            path = tmp_path / "released" / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    return tmp_path / "released"


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command}: {result.stderr}"
    return result.stdout


def test_programs_built_against_the_released_headers_run(released, monkeypatch):
    monkeypatch.setenv("SPARSESMITH_DB", str(released / "tuning.db"))
    (released / "libsparsesmith.so.0").symlink_to(LIBRARY.resolve())
    (released / "main.c").write_text(
        "int sum_through_the_c_header(void);\nint main(void) { return sum_through_the_c_header() != 5; }\n"
    )
    # A wheel's library is loaded in place, since it finds its own libraries by relative paths.
    linking = ("-Iinclude", f"-L{LIBRARY.parent}", "-lsparsesmith", f"-Wl,-rpath,{LIBRARY.parent}:{released}")
    run(released, "cc", "-std=c99", "main.c", "tests/api/plain_c.c", "-o", "plain", *linking)
    run(released, "./plain")
    run(released, "c++", "-std=c++17", "examples/train.cpp", "-o", "train", *linking)
    losses = [
        float(line.split("loss ")[1])
        for line in run(released, "./train", "cpu").splitlines()
        if "loss " in line
    ]
    assert losses[-1] < losses[0] / 5


def test_every_released_function_is_still_exported(released):
    headers = "".join(path.read_text() for path in (released / "include/sparsesmith").glob("*.h"))
    names = set(re.findall(r"\b(sparsesmith_\w+)\(", headers))
    assert len(names) > 30
    assert [name for name in names if not hasattr(ctypes.CDLL(str(LIBRARY)), name)] == []


@pytest.mark.parametrize("example", ["train.py", "embeddings.py", "recommender.py"])
def test_the_released_examples_run(released, scripts, example):
    assert "loss" in scripts.run(str(released / "examples" / example)).stdout


def test_the_released_command_lines_run(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSESMITH_DB", str(tmp_path / "tuning.db"))
    for line in COMMAND_LINES:
        run(tmp_path, PROGRAM, *line.split())
    assert "2 winners" in run(tmp_path, PROGRAM, "db", "list")


@pytest.mark.parametrize("version", [1, 2])
def test_a_cache_of_each_format_opens_whole(tmp_path, version):
    with sqlite3.connect(tmp_path / "old.db") as old:
        old.executescript((ROOT / f"tests/db/format-{version}.sql").read_text())
    query = "SELECT config, time_us FROM winners"
    winners = sorted(old.execute(query))
    assert winners
    for command in (
        "db prune --db old.db",
        "db export --db old.db exported.db",
        "db import exported.db --db new.db",
    ):
        run(tmp_path, PROGRAM, *command.split())
    for name in ("old.db", "exported.db", "new.db"):
        results = json.loads(run(tmp_path, PROGRAM, "report", "--format", "json", "--db", name))["results"]
        assert (
            sorted((found["winner"]["config"], found["winner"]["time_us"]) for found in results) == winners
        ), name
