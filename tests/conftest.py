import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The tests run side by side, and spinning threads would fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

REAL_DATA = os.environ.get("STPNT_DATA")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("realdata") and not REAL_DATA:
        pytest.skip("STPNT_DATA is not set")


@pytest.fixture(autouse=True, scope="session")
def session_cache(tmp_path_factory):
    os.environ.pop("STPNT_DATA", None)  # not on import, or parallel workers would never see it
    os.environ["STPNT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))
    os.environ["HF_ENDPOINT"] = "http://127.0.0.1:1"  # no test reaches the real hub


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch):
    torch.manual_seed(0)
    if request.node.get_closest_marker("realdata"):
        monkeypatch.setenv("STPNT_DATA", REAL_DATA)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
