"""The `stpnt` command. Heavy imports wait inside the commands, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import stpnt_lab
from stpnt_lab.memory import explaining_shortage
from stpnt_lab.messages import Interrupted, UserError
from stpnt_lab.serving.commands import account, serve

app = typer.Typer(
    help="Train, evaluate and sample sequence models that learn to forget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the run's own classes.")]


@app.command()
def train(
    config: Annotated[
        str,
        typer.Argument(
            metavar="CONFIG", help="A YAML file, or a shipped config such as quickstart."
        ),
    ],
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The run folder. By default, a new one under runs/."),
    ] = None,
) -> None:
    """Train a model, or resume the run in its folder."""
    from stpnt_lab.config.reader import Request

    request = Request(config, overrides or [])
    device = request.config(False).device  # a slip is reported before torch has loaded
    from stpnt_lab.commands.stored import open_stored
    from stpnt_lab.commands.train import find_run, train_in

    try:
        run = train_in(*find_run(request, out))
    except Interrupted as stop:
        _fail(str(stop), 128 + stop.signal_number)
    if os.environ.get("RANK", "0") != "0":
        return
    experiment = open_stored(run, [f"device={device}"], trust_code=True)
    if sample := experiment.sample():
        _show(["", "Sample:", sample, ""])
    _show(experiment.summary(run.results))
    print(f"\nRun:     {run.folder}\nFigures: {run.figures}")
    if experiment.reports_after_training:
        print(f"Report:  {experiment.report(run.folder, trust_code=True)}")


@app.command()
def evaluate(
    run: RunArgument,
    overrides: Overrides = None,
    text: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score all of this file instead.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Score only this one: valid or test.")] = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Score even if nothing has changed since training.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Score this Hugging Face model instead, on the run's text. RUN may be a config.",
        ),
    ] = None,
    save: Annotated[
        bool, typer.Option("--save", help="Keep a text run's scores for its reports.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Score a run on its validation and test text.

    For example: stpnt evaluate RUN eval.carry_state=false eval.length=512
    """
    from stpnt_lab.commands.stored import family_of
    from stpnt_lab.experiments.text import saved_scores
    from stpnt_lab.runs.folder import to_json

    changes = overrides or []
    if save:
        saved_scores.require_savable(stpnt_lab.Run(run), changes, text)
    if model:
        from stpnt_lab.experiments.text.experiment import TextExperiment

        scores = stpnt_lab.evaluate_pretrained(model, run, changes, text, trust_code, split)
        summary = TextExperiment.summary
    else:
        scores = stpnt_lab.evaluate(run, changes, text, trust_code, split, reuse=not rescore)
        summary = family_of(stpnt_lab.Run(run), trust_code).summary
    if as_json:
        print(to_json(scores))
    else:
        _show(summary(scores))
    if save:
        saved_scores.save_scores(stpnt_lab.Run(run), changes, scores)


@app.command()
def export(
    run: RunArgument,
    out: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    trust_code: TrustCode = False,
) -> None:
    """Write a text run as a model that Hugging Face transformers loads."""
    folder = stpnt_lab.export(run, out, trust_code)
    print(f"Model: {folder}\nLoad it with AutoModelForCausalLM and trust_remote_code=True.")


@app.command()
def generate(
    run: RunArgument,
    prompt: Annotated[
        list[str] | None, typer.Option(help="The text to go on from. Repeat it for a batch.")
    ] = None,
    tokens: Annotated[int, typer.Option(help="The most tokens to add.")] = 200,
    temperature: Annotated[float, typer.Option(help="0 always takes the likeliest.")] = 0.8,
    top_k: Annotated[int | None, typer.Option(help="Draw from the k likeliest only.")] = None,
    top_p: Annotated[
        float | None, typer.Option(help="Draw from the likeliest that hold this much probability.")
    ] = None,
    stop_at_end: Annotated[bool, typer.Option(help="Stop at the end-of-text token.")] = True,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the draws.")] = 0,
    allow_unknown: Annotated[
        bool, typer.Option("--allow-unknown", help="Draw <unk> too, as the model would.")
    ] = False,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Sample text from a run."""
    trained = stpnt_lab.load(run, device, trust_code)
    prompts = [os.fsencode(text).decode(errors="replace") for text in prompt or [""]]
    current = 0

    def show(index: int, piece: str) -> None:
        nonlocal current
        separator, current = "" if index == current else "\n---\n", index
        print(separator + _printable(piece), end="", flush=True)

    trained.generate(
        prompts, tokens, temperature, top_k, seed, allow_unknown, top_p, stop_at_end, show
    )
    print()


@app.command()
def inspect(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="A run folder, or several to compare.")
    ],
    text: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default, the start of the validation split."),
    ] = None,
    tokens: Annotated[int, typer.Option(help="How much of the validation split.")] = 20_000,
    start: Annotated[int, typer.Option(help="The first token or bar in the figures.")] = 0,
    shown: Annotated[
        int | None, typer.Option(help="How many the figures show: by default 64, or 250 bars.")
    ] = None,
    ticker: Annotated[str | None, typer.Option(help="In trading. By default, the first.")] = None,
    figures: Annotated[
        str, typer.Option(help="main, all, none, or names such as attention,layer-0.")
    ] = "main",
    width: Annotated[
        str | None, typer.Option(help="Of figures for a paper: column, page, or inches.")
    ] = None,
    heads: Annotated[
        str | None, typer.Option(help="For the attention figure: 0.1,2 is a head and a layer.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, under the run's figures.")
    ] = None,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Show λ, γ, attention, ponder steps and memory over a text or prices, or compare runs."""
    options: dict[str, Any] = {"file": text, "tokens": tokens, "start": start, "shown": shown}
    options |= {"figures": figures.split(","), "width": width}
    options |= {"device": device, "trust_code": trust_code}
    if len(runs) == 1:
        chosen = heads.split(",") if heads else None
        kind, found = "inspect", stpnt_lab.inspect(runs[0], ticker=ticker, heads=chosen, **options)
    elif ticker or heads:
        raise UserError("--ticker and --heads are for a single run")
    else:
        kind, found = "compare", stpnt_lab.compare(runs, **options)
    name, names = text.name if text else "validation", ", ".join(run.name for run in runs)
    page = found.save(
        out or stpnt_lab.Run(runs[0]).figures / f"{kind}-{name}", f"{names} on {name}"
    )
    _show(["", *found.summary()])
    print(f"Page:   {page}")
    for figure in found.figures:
        print(f"Figure: {page.with_name(figure)}.png")


@app.command()
def sweep(
    source: Annotated[
        str, typer.Argument(metavar="SWEEP", help="A YAML file, or a shipped sweep such as art.")
    ],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/sweep-NAME.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="AXIS=LEVEL", help="Run this part of the grid.")
    ] = None,
) -> None:
    """Train a grid of models over several seeds, skipping what is done, and report on it."""
    from stpnt_lab.sweeps.plan import default_folder

    out = out or default_folder(source, overrides or [])
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # the runs then save
    try:
        runs = stpnt_lab.sweep(source, out, only or [], overrides or [])
    except KeyboardInterrupt:
        _fail("Stopped. The same command resumes.", 130)
    finally:
        signal.signal(signal.SIGTERM, previous)
    report(out, trust_code=True)
    if failed := (runs["status"] == "failed").sum():
        _fail(f"error: {failed} of the runs failed. The same command tries them again")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="RUN_OR_SWEEP", help="A run or sweep folder.")],
    trust_code: TrustCode = False,
) -> None:
    """Write tables, figures and one HTML page about a run or a sweep."""
    page = stpnt_lab.report(folder, trust_code)
    if (opening := page.with_name("outcome.txt")).is_file():
        _show(["", *opening.read_text("utf-8").splitlines()])
    titles = {"test": "Test scores", "test-measures": "For each token, word and byte"}
    titles |= {"claims": "Claims", "verdict": "Verdict", "summary": "Summary"}
    for name, title in titles.items():
        if (table := page.with_name(f"{name}.md")).is_file():
            print(f"\n{title}:\n\n{table.read_text('utf-8')}", end="")
    print(f"\nReport: {page}")


@app.command()
def prices(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    ticker: Annotated[list[str] | None, typer.Option(help="Read only these.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="A further column, such as P/E.")] = None,
    close: Annotated[str | None, typer.Option(help="The column that holds the close.")] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=COLUMN", help="What a column holds, such as date=Tarih."),
    ] = None,
    header: Annotated[
        str | None, typer.Option(help="For a file with none, such as date,close,volume.")
    ] = None,
    lot: Annotated[float | None, typer.Option(help="Shares in one unit of the volume.")] = None,
    dayfirst: Annotated[
        bool | None, typer.Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1251.")] = None,
    futures: Annotated[
        bool | None,
        typer.Option(help="Futures: only differences count, so prices may be negative."),
    ] = None,
) -> None:
    """Show what is read from price files: tickers, dates, gaps and suspect jumps."""
    from stpnt_lab.experiments.trading.price_summary import names_from_flags, show_prices

    show_prices(
        files,
        tickers=ticker,
        columns=column or (),
        close=close,
        names=names_from_flags(name or ()),
        header=header.split(",") if header else None,
        dayfirst=dayfirst,
        decimal=decimal,
        encoding=encoding,
        lot=lot,
        futures=futures,
    )


@app.command()
def backtest(
    run: RunArgument,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, under the run's backtests.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Apply a trained strategy to other dates, files or costs.

    For example: stpnt backtest RUN task.path=other.csv task.start=2020-01-01
    """
    from stpnt_lab.files import short_hash

    found, changes = stpnt_lab.backtest(run, overrides or [], trust_code), " ".join(overrides or [])
    _show(found.summary())
    page = found.save(out or run / "backtests" / short_hash(changes), f"{run.name} {changes}")
    print(f"\nReport: {page}")


@app.command("signal")
def show_signal(
    run: RunArgument,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Print the positions that a strategy wants after the last bar. It places no orders.

    For example: stpnt signal RUN task.path=latest.csv
    """
    from stpnt_lab.runs.folder import to_json

    found = stpnt_lab.signal(run, overrides or [], trust_code)
    if as_json:
        print(to_json(found.to_json()))
    else:
        _show(found.summary())


app.command()(serve)
app.add_typer(account, name="account")


_CONTROLS = [code for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"]
_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROLS}


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        print(_printable(line))


def _printable(text: str) -> str:
    """A model can learn a terminal's control codes from its corpus."""
    return text.translate(_ESCAPES)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def _spare_the_collector() -> None:
    """Importing torch makes many objects that last, and each search for garbage visits them."""
    gc.set_threshold(20_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # Triton 3.9 would list its uncollected objects as leaks
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    _spare_the_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack λ, or a sample's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explaining_shortage("Try less text at a time, or --device cpu"):
            app(arguments, prog_name="stpnt")
    except UserError as error:
        _fail(f"error: {error}")
    except OSError as error:
        _fail(
            f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        )
