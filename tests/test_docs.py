"""The manual's code runs, its commands parse, its links resolve and its API page is current."""

import json
import re
import runpy
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
import typer

from stpnt_lab import UserError, cli
from stpnt_lab.config.hints import keys_of
from stpnt_lab.config.reader import Request, key_of, read_config
from stpnt_lab.experiments.registry import KINDS, settings_class
from stpnt_lab.models.layers import with_resolved_layers
from stpnt_lab.sweeps import plan
from stpnt_lab.sweeps.cells import check_level
from stpnt_lab.sweeps.spec import read_sweep

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
NOTEBOOK = ROOT / "examples" / "tour.ipynb"

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|yaml))\n")  # such a first line makes a block a file
PLACEHOLDER = re.compile(r"[A-Z_]+|\.\.\.")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shrunk(monkeypatch):
    """Every run takes two steps on a little data, and a sweep starts no worker processes."""
    text = Path("little.txt").resolve()
    text.write_text((DOCS / "models.md").read_text("utf-8")[:8000], "utf-8")
    read = Request.__init__

    def read_and_shrink(request, *arguments):
        read(request, *arguments)
        train, task = request.given["train"], request.given["task"]
        train |= {"max_steps": 2, "max_epochs": None, "max_seconds": None, "validations": 1}
        request.given["device"] = "cpu"
        if task.get("corpus"):
            task |= {"corpus": None, "path": str(text)}
        task |= dict.fromkeys(
            {"valid_examples", "test_examples"} & {*request.task.model_fields}, 16
        )

    def run_here(jobs, *_):
        for job in jobs:
            job()
            assert job.status == "finished"
            yield job

    monkeypatch.setattr(Request, "__init__", read_and_shrink)
    monkeypatch.setattr(plan, "run_locally", run_here)


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def save_if_file(code):
    if name := FILE_NAME.match(code):
        Path(name[1]).write_text(code, "utf-8")
    return bool(name)


def commands(script):
    """The arguments of each `stpnt` command in a shell script, with [--optional] ones given."""
    script = re.sub(r"\[(--[^\]]*)\]", r"\1", script.replace("\\\n", " "))
    lines = re.split(r"\n| && ", script)
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("stpnt ")]


def follow(page, with_commands=False):
    """Do what a page says from top to bottom, and return the variables that it leaves."""
    namespace = {}
    for language, code in blocks(page):
        if save_if_file(code):
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh" and with_commands:
            for arguments in commands(code):
                with pytest.raises(SystemExit) as ending:
                    cli.main(arguments)
                assert ending.value.code == 0, arguments
    return namespace


def test_the_tutorial(shrunk):
    page = DOCS / "tutorial.md"
    follow(page, with_commands=True)
    promised = re.findall(r"`(runs/[^`]+)`", prose(page))
    assert promised
    assert [path for path in promised if not Path(path).exists()] == []
    assert "coupled" in Path("runs/sweep-compare/report/test-paired.md").read_text("utf-8")


def test_the_notebook(shrunk):
    cells = json.loads(NOTEBOOK.read_bytes())["cells"]
    namespace = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            assert cell["outputs"] == []
            code = "".join(line for line in cell["source"] if not line.startswith("%"))
            exec(compile(code, cell["id"], "exec"), namespace)
    assert set(namespace["runs"].model) == {"linear", "stpnt-lstm", "coupled"}
    assert Path("runs/tour/report/report.html").is_file()


def test_the_python_in_runs(shrunk):
    left = follow(DOCS / "runs.md")
    assert len(left["tokens"]) == len(left["losses"]) == len(left["trace"]["0.decay"])


def test_the_python_in_sweeps(shrunk):
    runs = follow(DOCS / "sweeps.md")["runs"]
    assert runs.test_accuracy.notna().tolist() == (runs.stage == "final").tolist()


def test_the_python_in_inspecting(shrunk):
    found = follow(DOCS / "inspecting.md")["found"]
    assert len(found.arrays["0.decay"]) == len(found.tokens)
    assert Path("figures/function/gates.png").is_file()


def test_the_python_in_models():
    left = follow(DOCS / "models.md")
    B, T, H, K, V = (left[size] for size in "BTHKV")
    assert (left["out"].shape, left["state"].shape) == ((B, T, H, V), (B, H, K, V))


def test_the_python_in_caches():
    losses = follow(DOCS / "caches.md")["losses"]
    assert losses.shape == (1, 64) and (losses > 0).all()


def parse(arguments, is_mention):
    """The command's name and parameters. A mention in a sentence may leave some out."""
    command, name = typer.main.get_command(cli.app), "stpnt"
    while hasattr(command, "commands") and arguments:
        name, *arguments = arguments
        command = command.commands[name]
    for parameter in command.params if is_mention else ():
        parameter.required = False
    command.no_args_is_help = False
    arguments = list(arguments)
    for place, (option, value) in enumerate(pairwise(arguments), 1):
        if option.startswith("--") and PLACEHOLDER.fullmatch(value):
            arguments[place] = "0"  # the option may need a number
    return name, command.make_context(name, arguments).params


def check_command(arguments, is_mention=False):
    name, given = parse(arguments, is_mention)
    overrides = [x for x in given.get("overrides") or () if not PLACEHOLDER.fullmatch(x)]
    source = given.get("config") or given.get("source")
    if source and not PLACEHOLDER.fullmatch(source):
        if name == "train":
            with_resolved_layers(read_config(source, overrides))
        else:
            sweep = read_sweep(source, overrides)
            sweep.config(sweep.cells[0])
            for choice in given["only"] or ():
                check_level(sweep.axes, *choice.split("=", 1))
    elif overrides:  # the run is not at hand, so any kind of task may supply the key
        keys = {key for kind in KINDS for key in keys_of(settings_class(kind), "task.")}
        keys |= set(keys_of(type(read_config("cartpole")), tags=["dqn", "q-learning"]))
        if unknown := set(map(key_of, overrides)) - keys:
            raise UserError(f"unknown keys: {unknown}")


def faults_in_commands(page):
    found = []
    for _, code in blocks(page):
        save_if_file(code)
        found += [(arguments, False) for arguments in commands(code)]
    for span in re.findall(r"`([^`]+)`", prose(page)):
        found += [(arguments, True) for arguments in commands(" ".join(span.split()))]
    for arguments, is_mention in found:
        try:
            if "--help" not in arguments:
                check_command(arguments, is_mention)
        except Exception as error:  # the parser, the config and the sweep each have their own
            yield f"stpnt {shlex.join(arguments)}: {error!r}"


@every_page
def test_commands_parse_and_name_real_configs_and_keys(page):
    Path("examples").symlink_to(ROOT / "examples")
    assert list(faults_in_commands(page)) == []


@pytest.mark.parametrize(
    "command",
    [
        "stpnt trian quickstart",
        "stpnt train quikstart",
        "stpnt train quickstart train.steps=5",
        "stpnt train quickstart model.layers=[lstn]",
        "stpnt generate RUN --promt x",
        "stpnt evaluate RUN eval.lenght=5",
        "stpnt sweep art --only model=nothing",
    ],
)
def test_a_wrong_command_is_caught(command):
    Path("page.md").write_text(f"Run `{command}`.\n\n```sh\n{command}  # twice\n```\n")
    assert len(list(faults_in_commands(Path("page.md")))) == 2


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    text = page.read_text("utf-8") if page.suffix == ".ipynb" else prose(page)
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", text)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", [*PAGES, NOTEBOOK], ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_caught():
    Path("page.md").write_text("# A λ: b\n[1](#a-λ-b) [2](page.md#c) [3](gone.md) [4](page.md)\n")
    assert list(broken_links(Path("page.md"))) == ["page.md#c", "gone.md"]


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_api_page_is_current():
    made = runpy.run_path(str(DOCS / "make_api.py"))["page"]()
    assert (DOCS / "api.md").read_text("utf-8") == made, "run: python docs/make_api.py"
