"""What the index says of runs and sweeps."""

import json
import os
from pathlib import Path

import pytest

import stpnt_lab
from stpnt_lab.runs.heartbeat import Heartbeat
from stpnt_lab.serving.index import read_index


def rows_of(sweep):
    return [row for column in sweep.columns.values() for row in column]


def best_of(sweep):
    return {name: [x.level for x in rows if x.is_best] for name, rows in sweep.columns.items()}


def test_a_sweep_counts_only_its_current_final_runs(grid, served):
    (sweep,), lone = read_index(served)
    assert not lone and (sweep.status, sweep.ended) == ("failed", 5)
    assert [run.status for run in sweep.final] == [
        "finished", "finished", "finished", "stopped", "failed", "diverged", "pending", "pending",
    ]  # fmt: skip
    assert [run.label for run in sweep.tuning] == ["model=linear, seed 0, lr 0.01"]
    assert [run.label for run in sweep.superseded] == ["stpnt-old"]
    assert [str(row.mean) for row in rows_of(sweep)] == [
        "loss 1.6000",
        "loss 1.2000",
        *["None"] * 2,
    ]
    assert best_of(sweep) == {"": ["model=stpnt"]}


@pytest.mark.parametrize("holder", [".", "runs/stpnt-2"])
def test_a_sweep_is_running_while_it_or_one_of_its_jobs_lives(holder, grid, served):
    (grid / "runs" / "gru-1.error").unlink()
    with Heartbeat().beating(grid / holder):
        assert read_index(served)[0][0].status == "running"
    assert read_index(served)[0][0].status == "stopped"


def test_rows_are_ranked_within_a_column_and_only_on_the_same_data(store, plan, served):
    accuracies = {8: {"a": 1.0, "b": 0.99999, "c": 0.5}, 16: {"a": 0.3, "b": 0.6, "c": 0.9}}
    runs = []
    for pairs, column in accuracies.items():
        for model, accuracy in column.items():
            name = f"{model}{pairs}"
            store(f"s/runs/{name}", "other" if name == "c16" else "same", accuracy=accuracy, loss=1)
            runs.append(({"model": model, "pairs": pairs}, "final", 1, name))
    plan("s", *runs)
    (sweep,), _ = read_index(served)
    assert sweep.status == "finished"
    assert best_of(sweep) == {"pairs=8": ["model=a", "model=b"], "pairs=16": ["model=b"]}


@pytest.mark.parametrize(("higher", "best"), [(True, "n=2"), (False, "n=1")])
def test_a_metric_of_the_users_own_keeps_its_direction(higher, best, store, plan, served):
    named = {"metric": {"key": "f1", "name": "F1", "higher_is_better": higher}}
    for n in (1, 2):
        store(f"s/runs/{n}", results=named | {"criterion": {"loss": "loss"}}, f1=n, loss=n)
    plan("s", *[({"n": n}, "final", 1, str(n)) for n in (1, 2)])
    (sweep,), _ = read_index(served)
    assert best_of(sweep) == {"": [best]}
    assert (str(sweep.final[0].score), sweep.final[0].criterion) == ("F1 1.0000", "loss 1.0000")


def test_a_run_that_was_just_trained_is_listed_when_it_is_the_served_folder(trained_run):
    _, (run,) = read_index(trained_run.folder)
    assert (run.label, run.status) == (trained_run.folder.name, "finished")
    assert (run.score.value, run.criterion) == (trained_run.results["valid"]["loss"], "")


def test_a_run_on_another_machine_stops_with_its_heartbeat(store, served):
    beat = store("a") / ".heartbeat"
    beat.write_text(json.dumps({"machine": "another", "pid": 2**22 + 1, "spent": 0.4}))
    assert [(x.status, x.spent) for x in read_index(served)[1]] == [("running", 0.4)]
    os.utime(beat, (beat.stat().st_mtime - 61,) * 2)
    assert [(x.status, x.spent) for x in read_index(served)[1]] == [("stopped", None)]


def test_what_is_damaged_or_newer_hides_nothing_else(store, plan, served):
    (store("cut") / "results.json").write_text("{")
    store("newer", results={"format_version": 99})
    store("s/runs/a", loss=1.0)
    (plan("s") / "sweep.json").write_text("[]")
    (plan("t") / "sweep.json").write_text('{"format_version": 99}')
    (plan("u", ({"n": 1}, "final", 1, None)) / ".heartbeat").write_text("[]")
    sweeps, runs = read_index(served)
    assert [x.status for x in sweeps] == ["unreadable", "needs a newer stpnt", "unreadable"]
    assert [x.status for x in runs] == ["unreadable", "needs a newer stpnt", "finished"]


def test_the_first_releases_folders_are_listed(released):
    sweeps, runs = read_index(Path("runs").resolve())
    listed = {f"runs/{x.folder}": x for x in [*sweeps, *runs]}
    commands = {name: x for name, x in released.items() if "folder" in x}
    assert set(listed) == {x["folder"] for x in commands.values()}
    for name, command in commands.items():
        has_stopped = name.endswith(("-stopped", "-sweep"))
        assert listed[command["folder"]].status == ("stopped" if has_stopped else "finished")
    keys = {"text": "loss", "art": "accuracy", "maze": "mean_return", "forecaster": "sharpe"}
    for name, key in keys.items():
        folder = released[name]["folder"]
        assert listed[folder].score.value == stpnt_lab.Run(folder).results["valid"][key]

    folder = released["text-sweep"]["folder"]
    means = stpnt_lab.table(folder).query("stage == 'final'").groupby("model")["valid_loss"].mean()
    assert [row.mean.value for row in rows_of(listed[folder])] == pytest.approx(list(means))
    assert best_of(listed[folder]) == {"": [f"model={means.idxmin()}"]}
    assert (len(listed[folder].tuning), listed[folder].superseded) == (4, [])
