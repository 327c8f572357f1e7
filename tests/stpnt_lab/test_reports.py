"""Reports on sweeps whose results are written by hand."""

import html
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest

import stpnt_lab
from stpnt_lab import Run
from stpnt_lab.reports.charts import lines
from stpnt_lab.reports.comparison import Comparison
from stpnt_lab.reports.headline import headline
from stpnt_lab.reports.tables import Table
from stpnt_lab.runs.results import Metric
from stpnt_lab.runs.sweep_folder import SweepFolder

AWKWARD = "=<b>$x_1$ & 5% | \\bad{"
ERRORS = Metric("x", "error (nats)", digits=2)


def make_sweep(trained_run, losses, data=lambda model, seed: "same"):
    """`losses` maps each model to its test loss for seeds 0, 1, ...; None is a diverged run."""
    entries = []
    for n, (model, by_seed) in enumerate(losses.items()):
        for seed, loss in enumerate(by_seed):
            run, results = Run(f"sweep/{n}-{seed}"), trained_run.results
            shutil.copytree(trained_run, run, dirs_exist_ok=True)
            results["fingerprints"]["data"] = data(model, seed)
            if loss is None:
                del results["valid"], results["test"]
                results |= {"status": "diverged", "error": "not finite"}
            else:
                results["test"]["loss"] = loss
                resets = [(8, loss + 1), (16, loss + 2)]
                run.write_evaluations(
                    [
                        {"protocol": {"carry_state": False, "length": length}}
                        | {"valid": {"loss": -x}, "test": {"loss": x}}
                        for length, x in resets
                    ]
                )
            run.write_results(results)
            entry = {
                "cell": {"model": model},
                "stage": "final",
                "seed": seed,
                "lr": 0.1,
                "width": 8,
            }
            entries.append(entry | {"folder": run.folder.name})
    manifest = {"name": "trial", "axes": {"model": list(losses)}, "baseline": None, "runs": entries}
    SweepFolder("sweep").write_manifest(manifest)
    return stpnt_lab.report("sweep").parent


def test_means_intervals_and_paired_differences(trained_run):
    folder = make_sweep(
        trained_run, {"a": [1.0, 2.0, 3.0], "b": [0.4, 1.5, 2.6], "c": [5.0, None, None]}
    )
    # Student's t for 2 degrees of freedom is 4.3027, and 4.3027 × 1 / √3 = 2.4841.
    assert "| a | 2.0000 ± 2.4841 (n=3) |" in (folder / "test.md").read_text("utf-8")
    assert "| c | 5.0000 (n=1; 2 diverged) |" in (folder / "test.md").read_text("utf-8")
    assert "| b | −0.5000 ± 0.2484 (n=3) |" in (folder / "test-paired.md").read_text("utf-8")
    latex = (folder / "test.tex").read_text("utf-8")
    assert r"a & 2.0000 $\pm$ 2.4841 (n=3) \\" in latex
    assert r"b & \textbf{\boldmath 1.5000} $\pm$ 2.7326 (n=3) \\" in latex
    assert latex.count("textbf") == 1
    assert r"\caption{Test loss (nats). Means over n seeds," in latex
    assert r"\label{tab:trial-test}" in latex
    lengths = pd.read_csv(folder / "test-lengths.csv").set_index(["row", "column"])["mean"]
    assert lengths["b"].to_dict() == pytest.approx({"reset every 8": 2.5, "reset every 16": 3.5})
    assert "(n=1; 2 diverged)" in (folder / "test-lengths.md").read_text("utf-8")
    assert (folder / "learning-curves.pdf").read_bytes().startswith(b"%PDF")


def opening(scores, metric=ERRORS):
    """`scores` maps (model, size) to a score for each seed. None is a run that diverged."""
    rows = [
        {"model": model, "size": size, "seed": seed, "stage": "final", "test_x": x, "valid_x": x}
        | {"status": "diverged" if x is None else "finished", "data": "d", "tokenizer": "char"}
        for (model, size), by_seed in scores.items()
        for seed, x in enumerate(by_seed)
    ]
    axes = ["model", "size"] if any(size for _, size in scores) else ["model"]
    manifest = {"name": "trial", "axes": dict.fromkeys(axes, ()), "baseline": None}
    SweepFolder("sweep").write_manifest(manifest)
    with mock.patch("stpnt_lab.reports.comparison.table", return_value=pd.DataFrame(rows)):
        return list(headline(Comparison(Path("sweep"), metric)))


@pytest.mark.parametrize(
    ("scores", "sentence"),
    [
        (  # The leads are 0.6, 0.5 and 0.4, and 4.3027 × 0.1 / √3 = 0.25.
            {"a": [1, 2, 3], "b": [0.4, 1.5, 2.6]},
            "b is best, with a test error of 1.50 nats, 0.50 nats better than a. The lead is "
            "clear: over 3 seeds, the 95% interval of its lead on a is 0.25 to 0.75.",
        ),
        (  # The runner-up is beaten on every seed, and the third is not.
            {"a": [1, 2, 3], "b": [0.4, 1.5, 2.6], "c": [9, 0, 3]},
            "not clear: over 3 seeds, the 95% interval of its lead on c is −10.83 to 15.83",
        ),
        ({"a": [1], "b": [2]}, "The lead is not clear: each row ran with only one seed."),
        ({"a": [1, 1.1, None], "b": [5, 5.1, 5]}, "not clear: a has no score in 1 of its 3 runs."),
        ({"a": [1, 1], "b": [2, None]}, "not clear: it shares fewer than two seeds with b."),
        ({"a": [5, 5.1, 0], "b": [4, 4.1, None]}, "it is behind b on the 2 seeds that they share."),
        ({"a": [1, 2], "b": [2, 1], "c": [3, 3]}, "a and b tie for best"),
        ({"a": [1], "b": [1.0004]}, "0.0004 nats better than b"),
        ({"a": [1], "b": [None]}, "a has a test error of 1.00 nats. There is no score for b."),
        ({"a": [None], "b": [None]}, "No run has a test score"),
    ],
)
def test_the_opening_says_which_is_best_by_how_much_and_whether_that_is_clear(scores, sentence):
    (text,) = opening({(model, None): by_seed for model, by_seed in scores.items()})
    assert sentence in text


def test_the_opening_counts_the_settings_and_knows_when_higher_is_better():
    accuracy = Metric("x", "accuracy (%)", higher_is_better=True, scale=100, digits=1)
    scores = {
        ("a", 1): [0.9, 0.91],
        ("b", 1): [0.5, 0.5],
        ("a", 2): [0.5, 0.7],
        ("b", 2): [0.6, 0.4],
    }
    first, *by_setting = opening(scores, accuracy)
    assert first == (
        "a has the best test accuracy in both settings, by 10.0 to 40.5 points. "
        "Its lead is clear in 1 of these."
    )
    assert by_setting[1].startswith("With size=2, a is best, with a test accuracy of 60.0%")
    first, *_ = opening(scores | {("a", 3): [0.1, 0.1], ("b", 3): [0.2, 0.2]}, accuracy)
    assert "in 2 of the 3 settings" in first and first.endswith("Elsewhere the best is b.")
    assert first.startswith("No row is best in every setting.")
    first, *_ = opening(scores | {("b", 3): [0.1, 0.1], ("c", 3): [0.2, 0.2]}, accuracy)
    assert first.startswith("a has the best test accuracy in both settings in which it was comp")
    first, *_ = opening(scores | {("a", 3): [None, None], ("b", 3): [0.2, 0.2]}, accuracy)
    assert first.startswith("Only 2 of the 3 settings have rows to compare. a has the best")


def test_a_mean_that_lacks_a_run_is_never_in_bold(trained_run):
    folder = make_sweep(trained_run, {"a": [2.0, 2.1], "b": [1.0, None]})
    assert "bold" not in (folder / "test.tex").read_text("utf-8")


def test_one_seed_brings_no_talk_of_means_or_pairs(trained_run):
    lone = html.unescape(stpnt_lab.report(shutil.copytree(trained_run, "lone")).read_text("utf-8"))
    assert f"This run has a test loss of {trained_run.results['test']['loss']:.4f} nats" in lone
    page = (make_sweep(trained_run, {"a": [1.0], "b": [2.0]}) / "report.html").read_text("utf-8")
    for text in (lone, page.replace("only one seed", "")):
        assert not re.search(r"seed|pair|\(n=|interval|finished", re.sub('base64,[^"]*', "", text))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_tables_compile_and_fit_their_page():
    names = [AWKWARD, '[φ] ≤ Λ--"x"`\n\n^~#', "*␣↵"]
    for name, columns in {"narrow": 1, AWKWARD: 20}.items():
        shown = pd.DataFrame([[row, *["−1.5 ± 0.1 (n=3)"] * columns] for row in names])
        table = Table(name, AWKWARD, AWKWARD, shown, shown, frozenset({(0, 1)}))
        Path(f"{columns}.tex").write_text(table.latex(names[1]), "utf-8")
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article} \usepackage{booktabs, graphicx} "
        r"\begin{document} \input{1} \input{20} \end{document}"
    )
    subprocess.run(["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper"], check=True)
    assert not re.search("Overfull|Missing character", Path("paper.log").read_text("latin-1"))


def test_a_tokenizer_that_loses_text_is_never_the_best(trained_run):
    make_sweep(trained_run, {"a": [1.0], "b": [1.0], "c": [1.0]})
    for n, (bits, lost) in enumerate([(1.0, 0.1), (3.0, 0), (2.0, 0)]):
        results = (run := Run(f"sweep/{n}-0")).results
        results["test"] |= {"bits_per_byte": bits, "lossless": not lost, "lost_share": lost}
        run.write_results(results)
    latex = stpnt_lab.report("sweep").with_name("test-measures.tex").read_text("utf-8")
    assert re.findall(r"boldmath (\d\.\d{4})\}", latex) == ["2.0000"]


def test_a_row_with_a_cache_is_compared_only_with_others_that_have_one(trained_run):
    make_sweep(trained_run, {name: [1.0] for name in "abcd"})
    for n, (bits, cache) in enumerate([(1.0, 8), (2.0, 16), (4.0, None), (3.0, None)]):
        results = (run := Run(f"sweep/{n}-0")).results
        results["test"] |= {"bits_per_byte": bits, "lossless": True, "lost_share": 0}
        results["protocol"] |= {"cache": cache} if cache else {}
        run.write_results(results)
    latex = stpnt_lab.report("sweep").with_name("test-measures.tex").read_text("utf-8")
    assert re.findall(r"boldmath (\d\.\d{4})\}", latex) == ["1.0000", "3.0000"]


def test_different_data_never_shares_a_column_or_a_pair(trained_run):
    losses = {"a": [1.0, 2.0], "b": [3.0, 9.0]}
    folder = make_sweep(trained_run, losses, lambda *run: "other" if run == ("b", 1) else "usual")
    means = pd.read_csv(folder / "test.csv")[["row", "column", "mean"]].to_numpy().tolist()
    usual, other = "loss (nats) [char usual]", "loss (nats) [char other]"
    assert means == [["a", usual, 1.5], ["b", usual, 3.0], ["b", other, 9.0]]
    assert pd.read_csv(folder / "test-paired.csv")["mean"].tolist() == [2.0]


def test_a_name_stays_text_in_every_format(trained_run):
    folder = make_sweep(trained_run, {AWKWARD: [1.0], "_b": [2.0]})
    page = (folder / "report.html").read_text("utf-8")
    assert "<b>" not in page
    assert "=&lt;b&gt;$x_1$ &amp; 5%" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert pd.read_csv(folder / "test.csv")["row"][0] == f"'{AWKWARD}"
    latex = r"=\textless{}b\textgreater{}\$x\_1\$ \& 5\% \textbar{} \textbackslash{}bad\{ &"
    assert latex in (folder / "test.tex").read_text("utf-8")
    assert r"| =\<b\>\$x\_1\$ \& 5% \| \\bad{ |" in (folder / "test.md").read_text("utf-8")


def test_a_sweep_with_no_score_at_all_still_has_a_report(trained_run):
    folder = make_sweep(trained_run, {"a": [None], "b": [None]})
    assert "| a | 1 diverged |" in (folder / "test.md").read_text("utf-8")


def test_mixed_protocols_are_named_and_old_tables_go(trained_run):
    folder = make_sweep(trained_run, {"a": [1.0], "b": [2.0]})
    run = Run("sweep/1-0")
    run.write_results(run.results | {"protocol": run.results["protocol"] | {"carry_state": False}})
    stpnt_lab.report("sweep")
    assert "rows differ: carried or reset every 24" in (folder / "test-paired.tex").read_text(
        "utf-8"
    )
    page = (folder / "report.html").read_text("utf-8")
    assert "not evaluated alike. State carried: a. State reset every 24: b." in page
    assert "not trained alike" not in page
    make_sweep(trained_run, {"a": [1.0]})
    assert not (folder / "test-paired.tex").exists()


def test_rows_that_were_trained_differently_are_named(trained_run):
    page = make_sweep(trained_run, {"a": [1.0], "b": [2.0], "c": [3.0]}) / "report.html"
    assert "alike" not in page.read_text("utf-8")
    config = Run("sweep/1-0").config_file
    config.write_text(config.read_text().replace("carry_state: true", "carry_state: false"))
    assert (
        "The rows were not trained alike. State carried across windows of 24 tokens: a; c. "
        "State reset between windows of 24 tokens: b."
    ) in stpnt_lab.report("sweep").read_text("utf-8")


@pytest.mark.parametrize("carries", [True, False])
def test_a_linear_row_that_carried_its_state_is_named(carries, train):
    run = train("model.layers=[linear]", f"train.carry_state={carries}")
    assert ("state handicaps" in stpnt_lab.report(run).read_text("utf-8")) == carries


def test_a_sweep_names_the_rows_whose_test_text_was_seen_in_training(trained_run):
    make_sweep(trained_run, {"a": [1.0], "b": [2.0]})
    run = Run("sweep/1-0")
    run.write_results(run.results | {"train": run.results["train"] | {"test_in_training": 0.125}})
    page = stpnt_lab.report("sweep").read_text("utf-8")
    assert "For b: 12.5% of the test text also stands in the training text" in page


def test_a_lone_run_of_a_toy_task():
    run = stpnt_lab.train("art", ["train.max_steps=2", "task.test_examples=100"], "toy")
    table = pd.read_csv(stpnt_lab.report(run).with_name("test.csv")).set_index("row")["mean"]
    assert table["majority class"] == pytest.approx(100 * run.results["test"]["majority_rate"])
    assert Path("toy/report/by-distance.png").is_file()


def narrow_chart(x, *labels):
    accuracy = Metric("accuracy", "accuracy", higher_is_better=True)
    sweep = SimpleNamespace(axes={"model": ["a"]}, first_axis="model", metric=accuracy)
    sweep.REFERENCE_ROW = None
    points = pd.DataFrame({"x": x, "y": [0.1, 0.9, 0.1, 0.2]})
    points = points.assign(panel="", row="a", status="finished")
    (axes,) = lines(sweep, points, *labels)(3.25).axes
    return axes


def test_a_chart_has_no_fraction_of_a_layer_and_no_negative_loss():
    axes = narrow_chart([1, 1, 2, 2], "model.depth", "validation loss (nats)")
    assert axes.get_ylim()[0] == 0
    assert (axes.get_xticks() % 1 == 0).all()


def test_the_labels_of_state_sizes_do_not_overlap():
    axes = narrow_chart([60_000, 60_000, 1_100_000, 1_100_000], "state (bytes)", "test loss", True)
    axes.figure.draw_without_rendering()
    low, high = axes.get_xlim()
    shown = [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert len(shown) >= 2
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(shown)
    )
