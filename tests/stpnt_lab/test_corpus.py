import functools
import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stpnt_lab import UserError
from stpnt_lab.config.tasks import TextConfig
from stpnt_lab.data import corpus as corpus_module
from stpnt_lab.data import sources, text_files
from stpnt_lab.data.corpus import load_corpus

PROSE = "“Déjà vu,” said the prince at the café – and he was naïve.\nSo it went on.\n\n" * 30


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STPNT_CACHE", str(tmp_path / "cache"))


def save(name, text, encoding="utf-8", newline="\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding, newline=newline)
    return name


def load(**settings):
    return load_corpus(TextConfig(**settings))


def texts(corpus):
    return [corpus.tokenizer.decode(tokens.tolist()) for tokens in corpus.splits.values()]


def test_a_file_is_split_in_order_and_fitted_on_its_training_part():
    corpus = load(path=save("a.txt", "ab" * 40 + "b" * 10 + "a" * 9 + "z"))
    assert texts(corpus) == ["ab" * 40, "b" * 10, "a" * 9 + "<unk>"]
    assert all(isinstance(tokens, np.memmap) for tokens in corpus.splits.values())


@pytest.mark.parametrize("tokenizer", ["char", "word", "bpe"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_how_a_file_was_saved_changes_no_token(tokenizer, encoding, newline):
    clean = load(path=save("clean.txt", PROSE), tokenizer=tokenizer)
    other = load(path=save("other.txt", PROSE, encoding, newline), tokenizer=tokenizer)
    assert texts(other) == texts(clean)
    assert other.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    "line",
    ["Zażółć gęślą jaźń, bo się skończyło.\n", "∀x∈ℝ: ∑→⊕ ░▒▓ éÃ±§¶\n", "吾輩は猫である。\n"],
)
def test_unusual_utf8_is_still_utf8_when_only_a_sample_is_read(line, monkeypatch):
    monkeypatch.setattr(text_files, "ENCODING_SAMPLE", 404)
    assert "".join(texts(load(path=save("a.txt", line * 50)))) == line * 50


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_valid_utf8_is_always_utf8(text):
    assert text_files.encoding_of(Path(save("a.txt", text))) == "utf_8"


def test_another_code_page_is_asked_for_by_name():
    russian = "Все счастливые семьи похожи друг на друга.\n" * 30
    with pytest.raises(UserError, match=r"task\.encoding"):
        load(path=save("a.txt", russian, "cp1251"))
    assert "".join(texts(load(path="a.txt", encoding="cp1251"))) == russian


@pytest.mark.parametrize("tokenizer", ["word", "bpe"])
def test_the_size_of_a_piece_changes_no_token(tokenizer, monkeypatch):
    monkeypatch.setattr(text_files, "PIECE", 16)
    corpus = load(path=save("a.txt", PROSE), tokenizer=tokenizer)
    training_text = PROSE[: len(PROSE) * 8 // 10]
    assert corpus.splits["train"].tolist() == corpus.tokenizer.encode(training_text)


@given(st.lists(st.text("ab \n")), st.integers(0, 30), st.integers(0, 30))
def test_cutting_pieces_keeps_the_text(pieces, start, end):
    cut = text_files.whole_words(text_files.between(pieces, start, end))
    assert "".join(cut) == "".join(pieces)[start:end]


def test_a_folder_is_joined_in_order():
    for name, text in [
        ("b.md", "b" * 10),
        ("a.txt", "ab" * 44 + "a"),
        (".x/c.txt", "c"),
        ("d.png", "d"),
    ]:
        save(f"books/{name}", text)
    assert "".join(texts(load(path="books"))) == "ab" * 44 + "a\n" + "b" * 10


def test_a_folder_keeps_its_own_splits_and_lends_the_missing_one():
    save("books/wiki.train.tokens", "ab" * 9 + "aa")
    save("books/test/one.txt", "bbb")
    save("books/README.md", "about")
    assert texts(load(path="books")) == ["ab" * 9, "aa", "bbb"]


def test_split_names_count_in_any_part_of_a_path():
    for split, text in [("train", "abab"), ("valid", "aa"), ("test", "b")]:
        save(f"data/tiny/Stories-{split}.txt", text)
    assert texts(load(path="data")) == ["abab", "aa", "b"]
    save("data/more.txt", "ba")
    with pytest.raises(UserError, match=r"more\.txt is not"):
        load(path="data")


def test_a_header_that_names_another_encoding_is_only_text():
    text = f"Character set encoding: Windows-1252\n{'café naïve. ' * 200}"
    assert "".join(texts(load(path=save("a.txt", text)))) == text


def test_utf16_without_a_bom_is_never_read_as_utf8():
    with pytest.raises(UserError, match="utf-16-le"):
        load(path=save("a.txt", "plain words\n" * 50, "utf-16-le"))


def test_a_guessed_code_page_is_pointed_out_each_time(capsys):
    for _ in range(2):
        load(path=save("a.txt", PROSE, "cp1252"))
        assert "Windows-1252" in capsys.readouterr().err


def test_tokens_are_cached_by_content(monkeypatch):
    first = load(path=save("a.txt", PROSE))
    assert load(path=save("a.txt", PROSE.upper())).fingerprint != first.fingerprint
    monkeypatch.delattr(corpus_module, "_tokenize")
    assert load(path=save("moved.txt", PROSE)).fingerprint == first.fingerprint


def test_a_cache_that_lost_a_part_is_rebuilt():
    wanted = texts(load(path=save("a.txt", PROSE)))
    next(Path("cache").rglob("valid.bin")).write_bytes(b"\0\0")
    assert texts(load(path="a.txt")) == wanted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file or folder"),
        (b"", "is empty"),
        (b"ab", "too short"),
        (bytes(range(256)) * 9, "UTF-8"),
    ],
    ids=["missing", "empty", "short", "binary"],
)
def test_a_bad_corpus_is_named(content, message):
    if content is not None:
        Path("a.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load(path="a.txt")


def test_a_dataset_has_one_line_a_row_blank_rows_included():
    rows = {"train": [" a b \n", "", "b"], "validation": ["a"], "test": ["b c"]}
    for split, lines in rows.items():
        save(f"set/{split}.jsonl", "".join(json.dumps({"text": line}) + "\n" for line in lines))
    assert texts(load(dataset="set", tokenizer="word")) == [" a b\n\n b\n", " a\n", " b <unk>\n"]
    with pytest.raises(UserError, match="did you mean text"):
        load(dataset="set", column="txt")
    Path("set/test.jsonl").unlink()
    assert texts(load(dataset="set")) == [" a b \n\nb", "a\n", "\n"]


def test_war_and_peace_is_downloaded_once(tmp_path, monkeypatch):
    save("site/book.txt", PROSE)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/book.txt"
        monkeypatch.setattr(sources, "WAR_AND_PEACE_URL", url)
        assert "".join(texts(load(corpus="war-and-peace"))) == PROSE
    assert "".join(texts(load(corpus="war-and-peace"))) == PROSE


@pytest.mark.parametrize(
    ("name", "file"),
    [("war-and-peace", "warpeace_input.txt"), ("wikitext-2", "wikitext-2/train.txt")],
)
def test_without_a_network_the_message_says_what_to_put_where(name, file, monkeypatch):
    monkeypatch.setattr(sources, "WAR_AND_PEACE_URL", "http://127.0.0.1:1/book.txt")
    with pytest.raises(UserError, match=f"Put {file}.* STPNT_DATA"):
        load(corpus=name)


def test_an_unusual_copy_of_a_named_corpus_is_pointed_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STPNT_DATA", str(tmp_path))
    save("warpeace_input.txt", PROSE)
    load(corpus="war-and-peace")
    assert "where the usual one has 3,196,214" in capsys.readouterr().err


def test_the_python_docs_repeat_no_paragraph():
    lines = "".join(texts(load(corpus="python-docs"))).splitlines()
    assert len(set(lines)) == len(lines) > 1000


@pytest.mark.realdata
def test_wikitext_2_has_the_published_counts():
    corpus = load(corpus="wikitext-2", tokenizer="word")
    assert [len(tokens) for tokens in corpus.splits.values()] == [2_088_628, 217_646, 245_569]
    assert corpus.tokenizer.vocab_size == 33_278


@pytest.mark.realdata
def test_war_and_peace_is_split_80_10_10():
    corpus = load(corpus="war-and-peace")
    assert [len(tokens) for tokens in corpus.splits.values()] == [2_556_971, 319_622, 319_621]
