"""The pages of `stpnt inspect`, in Chromium."""

import re
from pathlib import Path

import numpy as np
import pytest

import stpnt_lab
from stpnt_lab.inspection import page as text_page

expect = pytest.importorskip("playwright.sync_api").expect

TEXT = "apple apple\ndwarf dwarf\ncloud cloud\n" * 40


@pytest.fixture(scope="module")
def found(config, tmp_path_factory):
    layers = "model.layers=[stpnt-lstm,stpnt-delta,softmax]"
    run = stpnt_lab.train(config, [layers, "model.backend=chunked"], tmp_path_factory.mktemp("run"))
    return stpnt_lab.inspect(run, TEXT, shown=24, figures="gates")


@pytest.fixture(scope="module")
def address(found, tmp_path_factory):
    return found.save(tmp_path_factory.mktemp("page")).as_uri()


def token(page, position, pane=0):
    return page.locator(".text").nth(pane).locator(f'[data-token="{position}"]')


def readout(page, position, pane=0):
    area = page.locator(".readout").nth(pane)
    expect(area.locator("dt").first).to_have_text(f"token {position}")
    names, values = (area.locator(tag).all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def shading(page, pane=0):
    """The opacity of each token's background, and whether that is red."""
    spans = page.locator(".text").nth(pane).locator("span")
    expect(spans.first).to_be_visible()
    colours = spans.evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)")
    parts = np.array([re.findall(r"[\d.]+", colour) for colour in colours], float)
    return parts[:, 3], parts[:, 0] == 178


def choose(page, **switches):
    for name, value in switches.items():
        page.select_option(f"#{name}", value)


def test_a_token_gives_all_its_values_exactly(page, screen, found, address, overflow):
    def check(position):
        shown = readout(page, position)
        for label, name in {"λ": "decay", "γ": "gain", "relative γ": "relative_gain"}.items():
            assert np.float32(shown[label]) == found.arrays[f"1.{name}"][position, 2]
        assert np.float32(shown["loss"]) == found.losses[position]

    page.goto(address)
    choose(page, layer="1", head="2")
    page.focus("#part")
    page.keyboard.press("Tab")
    check(0)
    page.keyboard.press("ArrowRight")
    check(1)
    token(page, 30).tap() if screen == "phone" else token(page, 30).hover()
    check(30)
    assert overflow(page) == 0


def test_choosing_a_token_shades_what_it_reads(new_page, found, address):
    page = new_page()
    page.goto(address)
    for layer in "012":
        choose(page, layer=layer, head="3")
        plain = shading(page)[0]
        token(page, 20).click()
        opacity, is_red = shading(page)
        weights = found.attention[layer][3, 20, :21]
        wanted = 0.8 * np.sqrt(np.abs(weights) / np.abs(weights).max())
        np.testing.assert_allclose(opacity[:21], wanted, atol=0.01)
        assert (is_red[:21] == (weights < 0))[wanted > 0.01].all() and not opacity[21:].any()
        page.keyboard.press("Escape")
        assert (shading(page)[0] == plain).all()
    expect(page.locator("#matrices canvas")).to_have_count(12)
    choose(page, part="1")
    token(page, 1100).click()
    expect(page.locator(".readout")).to_contain_text("inspect with --start 1100")


def test_the_switches_survive_the_loss_and_back(page, screen, found, address):
    if screen == "phone":  # which gets the page from `stpnt serve`, in a sandbox
        policy = {
            "Content-Security-Policy": pytest.importorskip("stpnt_lab.serving.app").REPORT_POLICY
        }
        file, address = address.removeprefix("file://"), "http://localhost/text.html"
        page.route(address, lambda route: route.fulfill(path=file, headers=policy))
    page.goto(address)
    choose(page, layer="1", head="2")
    colours = shading(page)[0]
    decay = found.arrays["1.decay"][: len(colours), 2]
    assert (np.diff(colours[np.argsort(decay)]) <= 0).all() and np.ptp(colours) > 0.7

    def is_as_chosen():
        assert (shading(page)[0] == colours).all()
        shown = [page.input_value(f"#{name}") for name in ("measure", "layer", "head")]
        return shown == ["decay", "1", "2"]

    choose(page, measure="loss")
    assert (shading(page)[0] != colours).any()
    choose(page, measure="decay")
    assert is_as_chosen()
    Path("other.html").write_text("elsewhere")
    page.goto(Path("other.html").resolve().as_uri())
    page.go_back()
    assert is_as_chosen()


def test_the_table_of_heads_leads_to_the_longest_memory(page, found, address):
    rates = {
        (x, h): np.log(found.arrays[f"{x}.decay"][:, h]).mean() for x in "01" for h in range(4)
    }
    layer, head = max(rates, key=rates.get)
    page.goto(address)
    first = page.locator("#heads tr").nth(1)
    half_life = float(first.locator("td").nth(1).text_content())
    assert half_life == pytest.approx(np.log(0.5) / rates[layer, head], rel=0.01)
    first.get_by_role("button").click()
    assert (page.input_value("#layer"), page.input_value("#head")) == (layer, str(head))


def test_a_long_text_gives_a_small_page_that_opens_at_the_start(new_page, trained_run, monkeypatch):
    monkeypatch.setattr(text_page, "MOST_VALUES", 50_000)
    found = stpnt_lab.inspect(trained_run, TEXT * 10, start=9000, figures="none")
    path, page = found.save("out").resolve(), new_page()
    page.goto(path.as_uri() + "#head=1")
    assert path.stat().st_size < sum(x.nbytes for x in found.arrays.values())
    expect(page.get_by_text("The text on this page is tokens 8,800 to 9,799")).to_be_visible()
    token(page, 9000).hover()
    assert np.float32(readout(page, 9000)["λ"]) == found.arrays["0.decay"][9000, 1]


def test_a_dncs_page_opens_on_its_memory(new_page, overflow):
    quick = ["train.max_steps=1", "task.test_examples=2", "task.valid_examples=2"]
    path = stpnt_lab.inspect(stpnt_lab.train("copy", quick), figures="memory").save("out")
    page = new_page("phone")
    page.goto(path.resolve().as_uri())
    expect(page.get_by_alt_text("Where layer 0 writes and reads")).to_be_in_viewport()
    assert page.locator("img").bounding_box()["y"] < page.locator(".text").bounding_box()["y"]
    assert overflow(page) == 0


def test_compared_runs_share_a_scale_and_a_place(new_page, train, trained_run, overflow):
    words = train("task.tokenizer=word", out="words")
    found = stpnt_lab.compare([trained_run, words], TEXT[:120], figures="none")
    page = new_page("phone")
    page.goto(found.save("out").resolve().as_uri() + "#measure=loss")
    losses = np.concatenate([run.losses for run in found.runs.values()])
    colours = np.concatenate([shading(page, pane)[0] for pane in (0, 1)])
    assert (np.diff(colours[np.argsort(losses)]) >= 0).all() and np.ptp(colours) > 0.7
    token(page, 14).tap()  # the "a" of the first "dwarf"
    assert readout(page, 3, pane=1)["token 3"] == "dwarf"
    largest = found.differences["position"][0]
    page.get_by_role("button", name=str(largest), exact=True).click()
    expect(token(page, largest)).to_have_class("chosen")
    assert overflow(page) == 0


@pytest.mark.parametrize(("layer", "heads"), [("softmax", 4), ("gru", 0)])
def test_a_model_without_gates_still_has_its_losses(new_page, train, layer, heads):
    found, page = (
        stpnt_lab.inspect(train(f"model.layers=[{layer}]"), TEXT, figures="none"),
        new_page(),
    )
    page.goto(found.save("out").resolve().as_uri())
    token(page, 5).click()
    assert np.float32(readout(page, 5)["loss"]) == found.losses[5]
    expect(page.locator("canvas")).to_have_count(heads)


def test_tokens_stay_text(new_page, train):
    words = "<unk> $x$ </script><script>alert(1)</script> $\\bad{$ =1+1 猫 \x1b[2J"
    Path("odd.txt").write_text(f"{words}\n" * 200, "utf-8")
    run = train("task.path=odd.txt", "task.tokenizer=word")
    found = stpnt_lab.inspect(run, file="odd.txt", shown=8, figures=["gates", "attention"])
    page = new_page()
    page.goto(found.save("out").resolve().as_uri())
    token(page, 2).click()
    assert page.text_content(".text").startswith(f" {words}↵\n")
    assert readout(page, 2)["token 2"] == words.split()[2]
    assert page.locator("script").count() == 2
    assert "$\\bad{$" in [label.get_text() for label in found.figure.axes[0].get_xticklabels()]
    assert ",' =1+1," in Path("out/tokens.csv").read_text("utf-8")
