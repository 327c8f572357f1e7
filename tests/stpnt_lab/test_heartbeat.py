"""Whether a run is alive, as another process sees it."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stpnt_lab import Run
from stpnt_lab.runs import heartbeat
from stpnt_lab.training import loop

HOLD = """
import sys
from stpnt_lab.runs.heartbeat import Heartbeat, Path
with Heartbeat(0.25).beating(Path()):
    print(flush=True)
    sys.stdin.read()
"""


def heard(folder="."):
    with Path(folder, heartbeat.FILE).open("rb") as file:
        return heartbeat.listen(file)


def age(seconds, folder="."):
    os.utime(Path(folder, heartbeat.FILE), (time.time() - seconds,) * 2)


@pytest.fixture
def killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as process:
        process.stdout.readline()
        assert heard().spent == 0.25
        process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes a minute")
def test_a_process_killed_here_is_dead_at_once(killed):
    assert heard() is None


@pytest.mark.parametrize("machine", ["another", None])
def test_elsewhere_its_pid_means_nothing_and_a_minute_of_silence_tells(
    machine, killed, monkeypatch
):
    monkeypatch.setattr(heartbeat, "_machine", lambda: machine)
    age(45)
    assert heard()
    age(61)
    assert heard() is None


def test_a_beat_that_is_half_written_is_a_sign_of_life():
    Path(heartbeat.FILE).touch()
    assert heard() == heartbeat.Heartbeat(None)


def test_it_beats_through_a_long_validation_and_ends_with_the_run(train, monkeypatch):
    validate, spent = loop._validate, []

    def slowly(*arguments):
        age(3600, "run")
        deadline = time.monotonic() + 30
        while not ((beat := heard("run")) and beat.spent == (len(spent) + 1) / 2):
            assert time.monotonic() < deadline  # busy, as a compiler is
        spent.append(beat.spent)
        return validate(*arguments)

    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(loop, "_validate", slowly)
    run = train()
    assert spent == [0.5, 1] and not (run.folder / heartbeat.FILE).exists()


def test_a_folder_that_is_removed_meanwhile_does_not_break_the_thread(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.01)
    with Run("run").locked():
        shutil.rmtree("run", ignore_errors=True)
        time.sleep(0.05)
        Path("run").mkdir(exist_ok=True)
        deadline = time.monotonic() + 30
        while not Path("run", heartbeat.FILE).exists():
            assert time.monotonic() < deadline
