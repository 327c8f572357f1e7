import pytest

from benchmarks import gpu_check
from benchmarks.gpu_models import CONTESTS, Contest, hold
from stpnt_lab.config import read_config


def test_every_part_fits_in_ten_minutes():
    assert all(limit < 600 for _, limit in gpu_check.PARTS.values())


@pytest.mark.parametrize("contest", CONTESTS.values(), ids=CONTESTS)
def test_every_entrant_is_a_valid_config(contest):
    for settings in (contest.peers | contest.ours).values():
        read_config(contest.config, [*contest.settings, *settings])


@pytest.mark.parametrize("best_peer, gain", [(200, "2.50"), (None, "")])
def test_a_failure_stops_nothing_and_flatters_no_gain(best_peer, gain, capsys):
    speeds = {"slow": 100, "fast": best_peer, "broken": None, "good": 500}

    def run(entrant, seconds):
        if speeds[entrant] is None:
            return {"note": "FAILED"}
        return {"parameters": 7, "speed": speeds[entrant], "loss": 1.0, "note": ""}

    assert not hold(Contest("", [], {"slow": [], "fast": []}, {"broken": [], "good": []}), run)
    table = capsys.readouterr().out
    assert "| broken |  |  |  |  | FAILED |" in table
    assert f"| good | 7 | 500 | {gain} | 1.0000 |" in table
