import random

import pytest
import yaml

import stpnt_lab


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    """Each line says one of four words twice: ln 4 nats for every 12 characters, at best."""
    words = random.Random(0).choices(["apple", "brick", "cloud", "dwarf"], k=1000)
    path = tmp_path_factory.mktemp("text") / "echo.txt"
    path.write_text("".join(f"{word} {word}\n" for word in words))
    return path


@pytest.fixture(scope="session")
def config(text_file):
    """A file, with every kind of dropout on: a resume must repeat their random numbers."""
    dropout = dict.fromkeys(["input", "word", "residual", "output"], 0.02)
    settings = {
        "device": "cpu",
        "model": {"width": 32, "heads": 4, "layers": ["stpnt-lstm"], "dropout": dropout},
        "task": {"path": str(text_file), "length": 24},
        "train": {"max_steps": 12, "batch_size": 8, "lr": 0.02, "precision": "float32"},
    }
    settings["train"]["validations"] = 2
    path = text_file.with_name("tiny.yaml")
    path.write_text(yaml.safe_dump(settings))
    return path


@pytest.fixture(scope="session")
def trained_run(config, tmp_path_factory):
    return stpnt_lab.train(config, ["train.max_steps=200"], tmp_path_factory.mktemp("run"))


@pytest.fixture
def train(config, tmp_path):
    return lambda *overrides, out="run": stpnt_lab.train(config, overrides, tmp_path / out)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
