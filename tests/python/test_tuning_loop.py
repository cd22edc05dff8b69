"""From a trainer's miss to a winner that it runs."""

import contextlib
import re
import sqlite3

import pytest

PRELUDE = """
    import os, sys, time, torch, sparsesmith, sparsesmith.torch as sst

    torch.manual_seed(0)
    device = sys.argv[1]
    real = torch.randint(0, 500, (64, 8), device=device)

    def table(width, rows=500):
        return torch.randn(rows, width, device=device, requires_grad=True)
"""
SHAPE = "--inputs 500 --width 16 --max-active 8 --batch 64 --no-bias --index-type int64"
PROGRAM = ("-m", "sparsesmith")


def select(scripts, query):
    with contextlib.closing(sqlite3.connect(scripts.db, timeout=30)) as connection, connection:
        return connection.execute(query).fetchall()


def test_a_real_batch_replaces_a_warm_up_and_a_given_batch_replaces_any(scripts, device):
    source = """
    later, given, control = table(16), table(24), table(32)
    sst.sparse_linear(torch.zeros_like(real), later)
    sst.sparse_linear(real, later)
    sst.sparse_linear(real // 2, given)
    for weight in (given, control):
        sst.tune(sst.sparse_linear, real, weight, budget=0.2)
    sparsesmith.tune(budget=0.2, device=device, missed="1")
    """
    scripts.run_source(PRELUDE + source, device)
    runs = select(scripts, "SELECT workload FROM runs WHERE shape LIKE '%forward%'")
    assert len(runs) == 3 and len(set(runs)) == 1 and runs[0][0].startswith("sample:")


def test_tune_covers_all_that_a_model_launches_and_leaves_it_as_it_was(scripts, device):
    source = """
    import copy, random
    first, norm = sst.FeatureTransformer(500, 8).to(device), torch.nn.BatchNorm1d(9).to(device)

    def step():
        random.random()
        return norm(torch.cat([first(real), torch.rand(64, 1, device=device)], 1)).square().sum()

    def state():
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])]
        return copy.deepcopy(norm.state_dict()), generators, random.getstate()[1]

    sst.sparse_linear(real, table(4))
    os.environ["SPARSESMITH_DB"] += ".too-late"
    before = state()
    sst.tune(step, budget=0.2)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    step().backward()
    print(*[choice.route for choice in sst.explain()])
    """
    assert scripts.run_source(PRELUDE + source, device).stdout == "winner winner\n"


def test_misses_are_costed_listed_named_and_dropped(scripts, device):
    source = """
    for width, launches in ((8, 3), (256, 200), (16, 5)):
        weight = table(width)
        for _ in range(launches):
            sst.sparse_linear(real, weight).sum().backward()
    if device == "cuda":
        torch.cuda.synchronize()
    assert all(activity.samples == 0 for activity in sparsesmith.activity())
    """
    scripts.run_source(PRELUDE + source, device)
    listed = re.findall(
        r"^ *(\d+) .* 500x(\d+) .* (\d+) +[\d.]+ [mu]s +kept$", listing(scripts), re.MULTILINE
    )
    assert listed[0] == ("2", "256", "200") and sorted(listed[1:]) == [("1", "8", "3"), ("3", "16", "5")]
    assert "no miss has the number '9'" in scripts.run(*PROGRAM, "db", "drop", "1", "9", status=2).stderr
    assert "500x8 " in scripts.run(*PROGRAM, "db", "drop", "1").stdout
    tuned = scripts.run(*PROGRAM, "tune", "--missed", "3", "--budget", "0.2", "--device", device).stdout
    assert "500x16 " in tuned and "500x256" not in tuned
    assert select(scripts, "SELECT id FROM misses") == [(2,)]
    scripts.run(*PROGRAM, "db", "drop", "--all")
    assert " 0 misses" in listing(scripts) and len(select(scripts, "SELECT id FROM samples")) == 1


def listing(scripts):
    return scripts.run(*PROGRAM, "db", "list").stdout


def test_a_bare_tune_shares_one_budget_by_cost_and_says_what_it_skips(scripts):
    scripts.run_source(PRELUDE + "    for n in (8, 16, 24): sst.sparse_linear(real, table(n))", "cpu")
    select(scripts, "UPDATE misses SET cost_us = CASE id WHEN 1 THEN 1e5 WHEN 2 THEN 9e5 ELSE 10 END")
    result = scripts.run(*PROGRAM, "tune", "--device", "cpu")
    places = re.findall(r"500x(\d+) .*\((\d of \d), \d+ s left\)", result.stderr)
    assert places == [("16", "1 of 2"), ("8", "2 of 2")]
    assert re.search(r"too small to matter.*\n  sparse-linear 500x24 ", result.stdout)
    ((first_budget,),) = select(scripts, "SELECT DISTINCT budget_s FROM runs WHERE shape LIKE '%width=16 %'")
    assert 22 < first_budget < 27


DOUBTS = {
    "noise": ("UPDATE winners SET noise = 'a load'", ()),
    "upgrade": ("UPDATE winners SET source = 'older'", ()),
    "drift": (
        "INSERT INTO live SELECT NULL, device, shape || ' bucket=64', config, 'winner', 9, 64, 9 * time_us,"
        " 9, 0, 0 FROM winners",
        (),
    ),
    "force": ("SELECT 1", ("--force",)),
    "force with the shape": ("SELECT 1", ("--force", *SHAPE.split())),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_winner_in_doubt_is_searched_again_on_its_real_indices(scripts, doubt):
    scripts.run_source(PRELUDE + "    sst.tune(sst.sparse_linear, real, table(16), budget=0.2)", "cpu")
    statement, flags = DOUBTS[doubt]
    select(scripts, "UPDATE winners SET noise = ''")
    select(scripts, statement)
    result = scripts.run(*PROGRAM, "tune", "--device", "cpu", "--budget", "0.2", *flags)
    assert "500x16 " in result.stdout and "real indices" in result.stdout
    assert select(scripts, "SELECT count(*), count(DISTINCT workload) FROM runs") == [(4, 1)]
    assert select(scripts, "SELECT count(*) FROM live") == [(0,)]


RUNNING = """
    import subprocess
    weight = table(16)
    sst.sparse_linear(real, weight)
    optimizer = sst.optim.SGD([weight], lr=0.0)

    def step(indices):
        optimizer.zero_grad()
        sst.sparse_linear(indices, weight).sum().backward()
        optimizer.step()

    run = sst.graphed(step) if device == "cuda" else step
    for _ in range(6):
        run(real)
    shape = sys.argv[2].split()
    command = [sys.executable, "-m", "sparsesmith", "tune", *shape, "--budget", "0.2", "--device", device]
    subprocess.run(command, env={**os.environ, "SPARSESMITH_MODE": "cached"}, check=True, capture_output=True)
    time.sleep(2)
    for _ in range(6):
        run(real)
    assert torch.equal(weight.grad[:, 0], real.flatten().bincount(minlength=500).float())
    print(*[choice.route for choice in sst.explain() if "sparse-linear" in choice.problem])
"""


@pytest.mark.parametrize(("mode", "route"), [("cached", "winner"), ("frozen", "default")])
def test_a_running_trainer_takes_up_new_winners_unless_it_is_frozen(scripts, device, mode, route):
    result = scripts.run_source(PRELUDE + RUNNING, device, SHAPE, SPARSESMITH_MODE=mode)
    assert result.stdout == f"{route} {route}\n"


def test_cpu_launches_keep_to_pytorchs_thread_count(scripts):
    source = """
    torch.set_num_threads(1)
    indices, weight = torch.randint(500, (8192, 32)), table(512)
    before = len(os.listdir("/proc/self/task"))
    sst.sparse_linear(indices, weight)
    print(len(os.listdir("/proc/self/task")) - before)
    """
    assert scripts.run_source(PRELUDE + source, "cpu").stdout == "0\n"
