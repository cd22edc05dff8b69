"""Finding a fork's sparse layer, comparing it with ours, and telling the user what ran."""

from pathlib import Path

import forks
import oracle
import pytest
import torch
from forks import FLAT, LAYOUTS, write_fork
from torch.multiprocessing.reductions import StorageWeakRef

import sparsesmith
from sparsesmith._run_log import summary_of
from sparsesmith.trainers.recognise.layer_kinds import KINDS, Reading
from sparsesmith.trainers.recognise.signatures import form_of
from sparsesmith.trainers.recognise.stand_ins import SparseLayer

RUN = ("-m", "sparsesmith", "run")
BY_HAND = "`from sparsesmith.torch import DoubleFeatureTransformer as"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_runs_both_views_in_one_launch_eager_and_compiled(scripts, device, layout):
    write_fork(scripts, LAYOUTS[layout])
    source = f"""
        import net, stepping, torch

        model = net.Net().to("{device}")
        stepping.step(model, torch.compile(model, fullgraph=True, backend="aot_eager"), "{device}")
        assert stepping.launches() == [1, 1], stepping.launches()
        stepping.step(model, device="{device}")
        assert stepping.launches() == [2, 2], stepping.launches()
    """
    lines = scripts.run(*RUN, scripts.write("train.py", source)).stderr.splitlines()
    assert ["which agree" in line for line in lines if "runs on sparsesmith's kernels" in line] == [True]
    assert lines[-1].startswith(f"sparsesmith: ran sparse-linear on {device}")
    assert lines[-1].endswith("(default kernels); `sparsesmith tune` has 1 problem to tune")


def test_the_comparison_changes_nothing_even_in_a_first_validation(scripts):
    write_fork(scripts, FLAT)
    source = """
        import copy, io, stepping, torch, sparsesmith.torch as sst

        sst.patch_nnue_pytorch()
        import layers, net

        model = net.Net()
        before, hooked = copy.deepcopy(model.state_dict()), []
        model.weight.register_hook(hooked.append)
        with torch.inference_mode():
            batch = *stepping.view(), *stepping.view()
            state = torch.get_rng_state()
            model(*batch)
        assert torch.get_rng_state().equal(state) and model.weight.grad is None and not hooked
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        assert stepping.launches() == [1]

        class Derived(layers.Slice):
            pass

        model.layer = layers.Slice
        torch.save(model, saved := io.BytesIO())
        assert issubclass(Derived, torch.autograd.Function) and b"sparsesmith" not in saved.getvalue()
        stepping.step(torch.load(io.BytesIO(saved.getvalue()), weights_only=False))
    """
    assert "which agree" in scripts.run_source(source).stderr


def test_a_layer_in_the_main_script_or_imported_late_is_found(scripts):
    write_fork(scripts, FLAT)
    source = forks.KERNEL + forks.ONE_VIEW + forks.net(forks.TWO_CALLS.format("Slice.apply"))
    source += "import stepping\nstepping.step(Net())\nimport net\nstepping.step(net.Net())\n"
    assert (
        scripts.run(*RUN, scripts.write("train.py", source + "print(stepping.launches())")).stdout
        == "[2, 2]\n"
    )


def test_views_with_tables_of_their_own_stop_being_paired(scripts):
    body = "return Slice.apply(white, white_values, self.weight * 1, self.bias), " + (
        "Slice.apply(black, black_values, self.weight * 1, self.bias)"
    )
    write_fork(scripts, {"net.py": forks.KERNEL + forks.ONE_VIEW + forks.net(body)})
    source = """
        import net, sparsesmith, stepping

        for _ in range(3):
            stepping.step(net.Net())
        print(*[a.launches for a in sparsesmith.activity() if "forward" in a.problem])
    """
    assert scripts.run(*RUN, scripts.write("train.py", source)).stdout == "1 5\n"


def test_a_layer_that_differs_stays_and_the_user_is_warned(scripts):
    write_fork(
        scripts,
        {
            **FLAT,
            "layers.py": FLAT["layers.py"].replace("gradients(upstream, *", "gradients(2 * upstream, *"),
        },
    )
    source = """
        import net, oracle, stepping, torch

        model, batch = net.Net(), (oracle.ragged_indices(5, 12, 60), oracle.on_grid(5, 12))
        compiled = torch.compile(model, backend="aot_eager")
        compiled(*batch, *batch)[0].sum().backward()
        assert model.bias.grad.eq(10).all() and not stepping.launches()
        torch.optim.SGD(model.parameters()).step()
    """
    said = scripts.run(*RUN, scripts.write("train.py", source)).stderr
    assert said.count("Slice stays the trainer's: its gradients differ") == 1 and "runs on" not in said
    assert said.count("warning: this process trains, and has launched none") == 1
    assert "this run launched none of sparsesmith's kernels" in said.splitlines()[-1]


def test_unknown_code_that_cannot_be_compared_is_not_replaced(scripts):
    write_fork(
        scripts,
        {**FLAT, "layers.py": FLAT["layers.py"].replace("ctx.save_for", "assert False; ctx.save_for")},
    )
    said = scripts.run(
        *RUN, scripts.write("train.py", "import net, stepping\nstepping.step(net.Net())"), status=1
    ).stderr
    assert "Slice stays the trainer's: it cannot be compared" in said and said.endswith("AssertionError\n")


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_layer_that_starts_to_differ_is_handed_back(scripts, device, backend):
    layer = (
        forks.NO_VALUES.replace("return sums(", "return settings['scale'] * sums(")
        + "settings = {'scale': 1}\n"
    )
    write_fork(scripts, {"net.py": LAYOUTS["no-values"]["net.py"].replace(forks.NO_VALUES, layer)})
    source = f"""
        import net, stepping, torch

        model, batch = net.Net().to("{device}"), [x.to("{device}") for _ in range(2) for x in stepping.view()]
        run = torch.compile(model, backend={backend!r}, fullgraph=True) if {backend!r} else model
        first = [run(*batch)[0] for _ in range(5)][-1]
        net.settings["scale"] = 2
        torch.testing.assert_close([run(*batch)[0] for _ in range(5)][-1], 2 * first)
    """
    said = scripts.run(*RUN, scripts.write("train.py", source)).stderr
    assert said.count("warning: Layer is the trainer's again: its outputs differ") == 2, (
        "at once, and at the end"
    )


def write_fork_that_starts_to_differ(scripts):
    """Its layer doubles its sums once a tensor says so, which no guard on Python state can see."""
    layer = forks.NO_VALUES.replace("return sums(", "return settings['scale'] * sums(") + "settings = {}\n"
    write_fork(scripts, {"net.py": LAYOUTS["no-values"]["net.py"].replace(forks.NO_VALUES, layer)})


def test_an_unknown_layer_is_still_compared_in_our_graphs(scripts, device):
    write_fork_that_starts_to_differ(scripts)
    source = f"""
        import contextlib, emulated_graphs, net, stepping, sys, torch, sparsesmith.torch as sst

        model, batch = net.Net().to("{device}"), [x.to("{device}") for _ in range(2) for x in stepping.view()]
        net.settings["scale"] = torch.ones((), device="{device}")
        graphs = emulated_graphs.emulation() if "{device}" == "cpu" else contextlib.nullcontext()
        with graphs, torch.no_grad():
            run = sst.graphed(lambda *given: model(*given)[0])
            first = [run(*batch).clone() for _ in range(20)][-1]
            print("The layer changes.", file=sys.stderr)
            net.settings["scale"].fill_(2)
            torch.testing.assert_close([run(*batch).clone() for _ in range(40)][-1], 2 * first)
    """
    said = scripts.run(*RUN, scripts.write("train.py", source)).stderr
    before, after = said.split("The layer changes.")
    assert "trainer's again" not in before and "warning: Layer is the trainer's again" in after
    assert "without a CUDA graph" not in said


@pytest.mark.gpu
def test_an_unknown_layer_stays_the_trainers_in_a_graph_of_the_users(scripts):
    write_fork_that_starts_to_differ(scripts)
    source = """
        import net, stepping, torch

        model, batch = net.Net().cuda(), [x.cuda() for _ in range(2) for x in stepping.view()]
        net.settings["scale"] = torch.ones((), device="cuda")
        first = model(*batch)[0].detach()
        with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = model(*batch)[0]
        net.settings["scale"].fill_(2)
        graph.replay()
        torch.testing.assert_close(out, 2 * first)
    """
    assert "so it stays the trainer's" in scripts.run(*RUN, scripts.write("train.py", source)).stderr


def test_a_fork_that_pairs_the_products_differently_keeps_our_sums(scripts, device):
    write_fork(scripts, {"net.py": forks.KERNEL + forks.NO_VALUES + forks.OTHER_PAIRS})
    source = f"""
        import net, oracle, stepping, torch

        model, batch = net.Net().to("{device}"), oracle.positions(40, 12, 60, device="{device}")
        for run in (torch.compile(model, backend="aot_eager"), model):
            oracle.assert_same(run(*batch), model.expected(*batch), list(model.parameters()))
    """
    said = scripts.run(*RUN, scripts.write("train.py", source)).stderr
    assert "so only its sums run on our kernels" in said and "ran sparse-linear" in said


def test_an_unknown_argument_keeps_the_trainers_layer(scripts):
    layer = forks.NO_VALUES.replace('backend="auto"', "limit=100.0")
    write_fork(scripts, {"net.py": LAYOUTS["no-values"]["net.py"].replace(forks.NO_VALUES, layer)})
    source = "import net, stepping\nstepping.step(net.Net())\nassert not stepping.launches()"
    assert "does not know its argument `limit`" in scripts.run(*RUN, scripts.write("train.py", source)).stderr


def test_with_nothing_to_recognise_the_import_by_hand_is_shown(scripts):
    path = str(Path(sparsesmith.__file__).parents[1])
    source = "import sparsesmith.torch as sst\nsst.patch_nnue_pytorch()"
    said = scripts.run_source(source, status=1, PYTHONPATH=path).stderr
    assert "RuntimeError: sparsesmith does not know this trainer's layout" in said and BY_HAND in said
    dense = """
        import torch

        layer = getattr(torch.jit, "script", lambda layer: layer)(torch.nn.Linear(2, 2))
        torch.optim.SGD(layer.parameters()).step()
    """
    said = scripts.run(*RUN, scripts.write("dense.py", dense)).stderr
    assert "warning: this process trains" in said and BY_HAND in said


def plain(indices, values, weight, bias):
    return (weight[indices.clamp(min=0).long()] * (values * (indices >= 0))[..., None]).sum(1) + bias


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (plain, "which agree"),
        (lambda i, v, w, b: plain(i, v, w.clamp(-2, 2), b), "outputs differ"),
        (lambda i, v, w, b: plain(i, v, w, b).relu(), "differ from"),
        (lambda i, v, w, b: plain(i, v, w, b).half(), "outputs differ"),
        (lambda i, v, w, b: plain(i, v, w, b) * torch.nan, "outputs differ"),
        (lambda i, v, w, b: plain(i.abs(), v + (i < 0), w, b), "differ from"),
        (lambda i, v, w, b: {"sums": plain(i, v, w, b)}, "outputs differ"),
        (lambda i, v, w, b: plain(i, v, w, b.detach()), "gradients differ"),
        (lambda i, v, w, b: plain(i, v, w, b) + 0 * w.mark, "failed with AttributeError"),
    ],
)
def test_what_zero_weights_would_hide_is_still_seen(device, said, theirs, message):
    indices = torch.tensor([[3, 1, -1], [0, 0, 2]], dtype=torch.int32, device=device)
    weight, bias = torch.zeros(4, 10, device=device), torch.zeros(10, device=device)
    weight.mark = 1
    layer = SparseLayer("Layer", "one view", lambda given, _: theirs(*given))
    verdict = layer.judge((), [indices, torch.ones(2, 3, device=device), weight, bias])
    assert message in said() and (verdict.reading is not None) == (theirs is plain)
    assert not KINDS["one view"].fits(indices, None, weight.double(), bias)


@pytest.mark.parametrize(
    ("theirs", "reading"),
    [
        (lambda i, v, w, b: oracle.sparse_linear(i, w, b, values=v).float(), Reading()),
        (plain, Reading(skips_holes=True)),
        (lambda i, v, w, b: plain(i, 1, w, b), Reading(skips_holes=True, ignores_values=True)),
    ],
)
def test_holes_and_values_that_come_only_later_mean_what_the_trainers_layer_makes_of_them(
    device, theirs, reading
):
    layer, table = (
        SparseLayer("Layer", "one view", lambda given, _: theirs(*given)),
        oracle.table(60, 40, device),
    )
    first = torch.randint(60, (50, 8), device=device).index_fill(1, torch.tensor([7], device=device), -1)
    assert layer.judge((), [first, (first >= 0).float(), *table]).reading == reading
    later = [oracle.ragged_indices(50, 8, 60, device), oracle.on_grid(50, 8, device=device), *table]
    oracle.assert_same(layer.run(reading, later, ()), theirs(*later), table)


@pytest.mark.parametrize("finish", [torch.clone, torch.sigmoid], ids=["agrees", "differs"])
def test_the_comparison_keeps_no_table_alive(device, finish):
    tables = []

    def theirs(given, _):
        tables.append(StorageWeakRef(given[2].untyped_storage()))
        return finish(plain(*given))

    indices = torch.tensor([[3, 1, -1]], dtype=torch.int32, device=device)
    floats = (torch.ones(shape, device=device) for shape in ((1, 3), (4, 10), (10,)))
    SparseLayer("Layer", "one view", theirs).judge((), [indices, *floats])
    assert tables and all(table.expired() for table in tables)


@pytest.mark.parametrize(
    ("parameters", "kind", "names"),
    [
        (
            "feature_indices feature_values weight bias",
            "one view",
            "feature_indices feature_values weight bias",
        ),
        ("weights biases active_features backend", "one view", "active_features - weights biases"),
        ("stm_idx nstm_idx vals W b", "two views", "stm_idx vals nstm_idx vals W b"),
        ("w_indices b_indices table bias", "two views", "w_indices - b_indices - table bias"),
        ("indices values weight bias unit_values", "one view", "indices values weight bias"),
        ("input weight bias", None, None),
        ("indices weight", None, None),
    ],
)
def test_parameters_get_their_roles_in_any_order(parameters, kind, names):
    form = form_of(parameters.split())
    assert (form and (form.kind, " ".join(name or "-" for name in form.names))) == (kind and (kind, names))


def report(route="winner", mode="cached", **more):
    launched = [
        ("cuda:0", f"op=update direction={d}", r) for d, r in (("forward", "winner"), ("backward", route))
    ]
    return {"launched": launched, "parts": [], "warnings": [], "mode": mode, "has_stepped": True, **more}


@pytest.mark.parametrize(
    ("route", "mode", "ending"),
    [
        ("winner", "cached", "(tuned); `sparsesmith tune` has nothing to do"),
        (
            "nearest-batch",
            "cached",
            "(tuned and tuned for another batch size); `sparsesmith tune` has 1 problem to tune",
        ),
        ("default", "frozen", "notes no miss, so `sparsesmith tune` does not know of 1 problem"),
    ],
)
def test_the_last_line_says_whether_tune_has_work(route, mode, ending):
    (line,) = summary_of([report(route, mode)])
    assert line.startswith("ran update on cuda:0 (") and line.endswith(ending)


def test_the_summary_says_what_only_some_processes_had():
    reports = [
        report(parts=["the update"], warnings=["warning: late"]),
        report(launched=[]),
        report(has_stepped=False),
    ]
    assert summary_of(reports)[:-1] == [
        "warning: late",
        "only 1 of the 2 processes that trained had sparsesmith's kernels",
        "only 1 of the 2 processes that trained had the update",
    ]
