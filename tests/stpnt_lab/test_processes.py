"""A run on several processes is the run of one."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stpnt_lab import Run, UserError
from stpnt_lab.messages import Interrupted
from stpnt_lab.training.trainer import Trainer

SCRIPT = Path(__file__).parents[2] / "examples" / "many_nodes.sbatch"
SETTINGS = [f"model.dropout.{kind}=0" for kind in ("input", "word", "residual", "output")]
# Without clipping, AdamW's first moments show the gradients' size too.
SETTINGS += ["train.optimizer=adamw", "train.clip=null", "train.average=0.5"]
SETTINGS += ["model.layers=[stpnt-lstm, softmax]"]
STOP_AT_STEP_5 = """
import signal
from stpnt_lab.cli import main
from stpnt_lab.training.trainer import Trainer

def step(self, number, *rest, plain=Trainer.step):
    if number == 5 and self.group.rank == 1:
        signal.raise_signal(signal.SIGTERM)
    plain(self, number, *rest)

Trainer.step = step
main()
"""


def on_two_processes(*command):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.run([*launcher, *command], timeout=600).returncode


def assert_same_run(run, alone):
    ours, theirs = (x.checkpoint()["trainer"] for x in (run, alone))
    # On average, since AdamW magnifies the rounding of the odd gradient that is nearly 0.
    assert ours["model"].keys() == theirs["model"].keys()
    for name, weight in ours["model"].items():
        assert (weight - theirs["model"][name]).abs().mean() < 2e-5, name
    moments = [
        torch.cat([x["exp_avg"].flatten() for x in saved["optimizers"][0]["state"].values()])
        for saved in (ours, theirs)
    ]
    assert (moments[0] - moments[1]).norm() < 1e-3 * moments[1].norm()
    for split in ("valid", "test"):
        assert run.results[split] == pytest.approx(alone.results[split], rel=1e-4)


def test_a_run_stopped_on_two_processes_resumes_on_one(config, train):
    Path("stop.py").write_text(STOP_AT_STEP_5)
    on_two_processes("stop.py", "train", config, *SETTINGS, "train.accumulation=2", "--out", "run")
    stopped = Run("run").checkpoint()
    assert stopped["progress"]["steps"] == 6 and len(stopped["trainer"]["processes"]) == 2
    resumed = train(*SETTINGS)
    assert_same_run(resumed, train(*SETTINGS, out="alone"))
    assert resumed.results["train"]["earlier_divisions"] == [{"world_size": 2, "accumulation": 2}]
    with pytest.raises(UserError, match="accumulation was 1"):  # it has finished
        train(*SETTINGS, "train.accumulation=2")


def test_a_run_stopped_on_one_process_resumes_on_two_machines(config, train, monkeypatch):
    def step(self, number, *rest, plain=Trainer.step):
        if number == 3:
            signal.raise_signal(signal.SIGTERM)
        plain(self, number, *rest)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Trainer, "step", step)
        train(*SETTINGS)

    stand_ins = {
        "scontrol": "echo 127.0.0.1; echo second-node",
        "srun": 'shift; "$@" & other=$!; "$@" && wait $other',
        "torchrun": f'exec "{sys.executable}" -m torch.distributed.run --local-addr=127.0.0.1 "$@"',
    }
    for name, line in stand_ins.items():
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    job = {"SLURM_JOB_NODELIST": "node[1-2]", "SLURM_NNODES": "2", "SLURM_JOB_ID": "7"}
    job["SLURM_CPUS_PER_TASK"] = "1"
    job |= {"PROCESSES_PER_NODE": "1", "PORT": port, "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    command = ["bash", SCRIPT, config, *SETTINGS, "--out", "run"]
    subprocess.run(command, env=os.environ | job, check=True, timeout=600)

    assert Run("run").results["train"]["world_size"] == 2
    assert_same_run(Run("run"), train(*SETTINGS, out="alone"))
    logs = [EventAccumulator(str(Run(name).events)).Reload() for name in ("run", "alone")]
    for tag in ("half_life/layer_0/head_3", "gain/layer_0/head_0", "train/gradient_norm"):
        ours, theirs = ({x.step: x.value for x in log.Scalars(tag)}[10] for log in logs)
        assert ours == pytest.approx(theirs, rel=1e-4)
