"""Corpora of documents, and tokenizers from elsewhere."""

import bz2
import csv
import gzip
import hashlib
import json
import lzma
import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
import torch
from fsspec.compression import compr
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

import stpnt_lab
from stpnt_lab import UserError, text_files
from stpnt_lab.experiments.text import (
    checksums,
    document_splits,
    documents,
    hub_datasets,
    sources,
    token_shards,
)
from stpnt_lab.experiments.text.corpus import load_corpus
from stpnt_lab.experiments.text.settings import TextSettings

END = "<|endoftext|>"
WORDS = ["the", "café", '"late"', "cat,", "sat;", "door.\n", "\n\n", "  ", "猫", "42"]


def some_texts(count, seed=0):
    draw = random.Random(seed)
    return [f"{n} " + " ".join(draw.choices(WORDS, k=draw.randint(1, 30))) for n in range(count)]


TEXTS = [*some_texts(60), "NA", "007", "2020-01-01", f"It ends with {END} as a rule."]


@pytest.fixture(scope="module")
def reference():
    """Built like GPT-2's."""
    inner = tokenizers.Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=[END], vocab_size=320)
    inner.train_from_iterator(TEXTS, trainer)
    inner.encode_special_tokens = True
    return inner


@pytest.fixture(autouse=True)
def small_shards(tmp_path, monkeypatch, reference):
    monkeypatch.setenv("STPNT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(token_shards, "SHARD_TOKENS", 500)
    monkeypatch.setattr(token_shards, "BATCH_CHARACTERS", 1000)
    reference.save(str(tmp_path / "ready.json"))


def load(**settings):
    return load_corpus(TextSettings(**{"tokenizer": "ready.json"} | settings))


def jsonl(texts, **options):
    # A field whose type changes, as in most scraped metadata.
    rows = ({"meta": n if n % 2 else [str(n)], "text": text} for n, text in enumerate(texts))
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def save_csv(name, encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([["Text", "id"], *([x, 1] for x in TEXTS)])


def save_arrow(name):
    with pa.ipc.new_stream(name, pa.schema({"text": pa.string()})) as writer:
        writer.write_table(pa.table({"text": TEXTS}))


def save_zstd(name):
    with Path(name).open("wb") as file, compr["zstd"](file, mode="wb") as packed:
        packed.write(jsonl(TEXTS).encode())


def save_shards(_):
    save("shards/README.md", "About the data.")
    for number, part in enumerate([TEXTS[:7], [], TEXTS[7:]]):
        save(f"shards/{number}.json.gz", gzip.compress(jsonl(part).encode()))


def save_files(_):
    for number, text in enumerate(TEXTS):
        save(f"code/src/test_{number:02}.py", text)
    save("code/.venv/other.py", "hidden")


def documents_of(corpus, split):
    tokens = corpus.splits[split]
    ends = np.flatnonzero(tokens == corpus.tokenizer.end_of_text)
    return [corpus.tokenizer.decode(x.tolist()) for x in np.split(tokens, ends + 1) if len(x)]


def all_documents(corpus):
    return sorted(text for split in corpus.splits for text in documents_of(corpus, split))


def test_each_row_is_tokenized_once_whole_and_ended(reference):
    corpus = load(path=save("a.jsonl", jsonl(TEXTS)))
    assert all_documents(corpus) == sorted(TEXTS)
    for split, tokens in corpus.splits.items():
        wanted = [[*reference.encode(text).ids, 0] for text in documents_of(corpus, split)]
        assert isinstance(tokens, np.memmap)
        assert tokens.tolist() == [token for own in wanted for token in own]


SAVED_AS = {
    "a[1].jsonl.gz": lambda x: save(x, gzip.compress(jsonl(TEXTS).encode())),
    "a.ndjson.bz2": lambda x: save(x, bz2.compress(jsonl(TEXTS).encode())),
    "a.jsonl.xz": lambda x: save(x, lzma.compress(jsonl(TEXTS).encode())),
    "a.jsonl.zst": save_zstd,
    "bom.JSONL": lambda x: save(x, "\ufeff" + jsonl(TEXTS).replace("\n", "\r\n\r\n")),
    "utf16.jsonl": lambda x: save(x, jsonl(TEXTS, ensure_ascii=False).encode("utf-16")),
    "crlf.jsonl": lambda x: save(x, jsonl(text.replace("\n", "\r\n") for text in TEXTS)),
    "list.json": lambda x: save(x, json.dumps([{"text": text} for text in TEXTS], indent=1)),
    "a.parquet": lambda x: pq.write_table(pa.table({"text": TEXTS}), x, row_group_size=9),
    "a.arrow": save_arrow,
    "a.csv": save_csv,
    "excel.csv": lambda x: save_csv(x, "utf-8-sig", delimiter=";"),
    "a.tsv": lambda x: save_csv(x, "utf-16", delimiter="\t"),
    "shards": save_shards,
    "shards/*.gz": save_shards,
    "code/**/*.py": save_files,
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_how_documents_were_saved_changes_no_token(name, monkeypatch):
    clean = load(path=save("clean.jsonl", jsonl(TEXTS)))
    monkeypatch.setattr(token_shards, "SHARD_TOKENS", 777)
    SAVED_AS[name](name)
    assert load(path=name).fingerprint == clean.fingerprint


def test_many_shards_are_shuffled_alike_in_a_few_passes(monkeypatch, tmp_path):
    few = load(path=save("a.jsonl", jsonl(TEXTS)))
    opened, mapped = [], token_shards._mapped
    monkeypatch.setattr(token_shards, "SHARD_TOKENS", 1)
    monkeypatch.setattr(document_splits, "MOST_RANGES", 3)
    monkeypatch.setattr(token_shards, "_mapped", lambda *x: opened.append(x[0]) or mapped(*x))
    monkeypatch.setenv("STPNT_CACHE", str(tmp_path / "another"))
    assert load(path="a.jsonl").fingerprint == few.fingerprint
    assert len(set(opened)) > 20
    assert max(map(opened.count, opened)) <= 3 + 2  # and once to choose each held-out split


def test_compressed_text_is_the_same_plain_text():
    text = "".join(TEXTS)
    packed = load(path=save("a.txt.gz", gzip.compress(text.encode())), tokenizer="char")
    assert packed.fingerprint == load(path=save("a.txt", text), tokenizer="char").fingerprint
    assert packed.tokenizer.end_of_text is None


def test_documents_are_shuffled_across_shards_and_held_out_by_share():
    corpus = load(path=save("a.jsonl", jsonl(some_texts(1000))), valid_share=0.2)
    numbers = {x: [int(text.split()[0]) for text in documents_of(corpus, x)] for x in corpus.splits}
    assert [len(x) for x in numbers.values()] == pytest.approx([700, 200, 100], abs=35)
    for own in numbers.values():
        assert abs(np.corrcoef(own, range(len(own)))[0, 1]) < 3 / len(own) ** 0.5


def test_copies_of_a_document_share_a_split():
    corpus = load(path=save("a.jsonl", jsonl(TEXTS * 3)))
    assert all(set(Counter(documents_of(corpus, x)).values()) == {3} for x in corpus.splits)


def test_three_documents_are_enough_and_two_are_refused():
    corpus = load(path=save("a.jsonl", jsonl(TEXTS[:3])))
    assert [len(documents_of(corpus, split)) for split in corpus.splits] == [1, 1, 1]
    with pytest.raises(UserError, match=r"too few .*task\.documents=false"):
        load(path=save("a.jsonl", jsonl(TEXTS[:2])))


@pytest.mark.parametrize("count", [3, 4, 7, 40])
def test_a_tokenizer_is_fitted_on_the_training_documents_and_no_others(count):
    words = [f"word{n}" for n in range(count)]
    corpus = load(path=save("a.jsonl", jsonl(words * 2)), tokenizer="word")
    known = set(json.loads(corpus.tokenizer.vocabulary())) - {"<unk>", "<eos>", END}
    assert known == {text.strip() for text in documents_of(corpus, "train")}
    assert set(documents_of(corpus, "valid") + documents_of(corpus, "test")) == {" <unk>"}


def test_a_cap_leaves_the_other_documents_to_training():
    corpus = load(path=save("a.jsonl", jsonl(some_texts(500))), valid_tokens=90, test_tokens=70)
    assert [len(corpus.splits[split]) for split in ("valid", "test")] == [90, 70]
    training = documents_of(corpus, "train")
    assert len(training) > 480
    assert not set(training) & set(documents_of(corpus, "valid") + documents_of(corpus, "test"))


def test_caps_keep_the_start_of_each_split_of_plain_text():
    whole = load(path=save("a.txt", "".join(TEXTS)))
    capped = load(path="a.txt", max_tokens=30, valid_tokens=20, test_tokens=10)
    for split, size in {"train": 30, "valid": 20, "test": 10}.items():
        assert capped.splits[split].tolist() == whole.splits[split][:size].tolist()


def test_the_splits_of_a_source_are_kept_and_their_overlap_is_measured():
    save("data/train-00000-of-00001.jsonl", jsonl([*some_texts(30, seed=1), "".join(TEXTS)]))
    save("data/test-00000-of-00001.jsonl", jsonl(["".join(TEXTS)]))
    save("data/validation.jsonl", jsonl(["Nothing like the other texts at all."]))
    corpus = load(path="data")
    assert [len(documents_of(corpus, split)) for split in corpus.splits] == [31, 1, 1]
    assert corpus.in_training == {"valid": 0, "test": 1}


def test_null_and_empty_rows_are_skipped_and_the_first_is_named(capsys):
    rows = jsonl([*TEXTS[:4], None, " \n", *TEXTS[4:]]) + '{"meta": 1}\n'
    assert all_documents(load(path=save("a.jsonl", rows))) == sorted(TEXTS)
    assert f"train: 3. The first is row 5 of {Path.cwd() / 'a.jsonl'}" in capsys.readouterr().err


SOUND = jsonl(TEXTS).encode()
PARQUET = pa.BufferOutputStream()
pq.write_table(pa.table({"id": [1], "body": ["a"]}), PARQUET)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", SOUND + b'{"text": "cut sho\n' + SOUND, "row 65 of .*a.jsonl is not JSON"),
        ("a.jsonl", SOUND + b'{"text": 7}\n', "not hold text in row 65 of .*a.jsonl"),
        ("a.jsonl", SOUND + b'{"text": "\\ud83d"}\n', "row 65 of .*a.jsonl .* half of a"),
        ("a.jsonl", SOUND + b'{"text": "\xc3\xa9\xff"}\n', "line 65 of .*a.jsonl is not utf-8"),
        ("a.jsonl", b'{"id": 1, "body": "a"}\n', "a.jsonl has no column text, only id, body"),
        ("a.jsonl.gz", gzip.compress(SOUND)[:-4], "a.jsonl.gz is damaged after line 64"),
        ("a.jsonl.gz", SOUND, "a.jsonl.gz is damaged after line 0"),
        ("a.csv", b"id,texts\n1,a\n", "no column text, only id, texts; did you mean texts"),
        ("a.csv", b"id,Text\n1,\n", "the corpus is empty"),
        ("a.csv", b"id,text\n1,a\n2,b, c\n", "a.csv .*line 3"),
        ("a.csv", b"id,text\n1,a, b\n2,c\n", "a.csv .*line 2"),
        ("a.parquet", PARQUET.getvalue().to_pybytes(), "a.parquet has no column text, only id, b"),
        ("a.parquet", b"PAR1 cut short", "could not read .*a.parquet from its first row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_row(name, content, message):
    with pytest.raises(UserError, match=message):
        load(path=save(name, content))


def test_a_row_longer_than_a_batch_and_a_shard_has_the_tokens_of_the_whole(reference, monkeypatch):
    monkeypatch.setattr(text_files, "PIECE", 300)
    long = "".join(some_texts(300))
    for split, text in {"train": long, "valid": "a", "test": "b"}.items():
        save(f"rows/{split}.jsonl", jsonl([text]))
        save(f"plain/{split}.txt", text)
    assert load(path="rows").splits["train"].tolist() == [*reference.encode(long).ids, 0]
    assert load(path="plain").splits["train"].tolist() == reference.encode(long).ids


@pytest.mark.parametrize("damaged", [False, True])
def test_tokenizing_resumes_from_its_last_sound_shard(damaged, monkeypatch):
    for number in range(3):
        save(f"data/{number}.jsonl", jsonl(some_texts(70, number)))
    left_alone = load(path="data").fingerprint
    shutil.rmtree("cache")
    tokenize, seen = token_shards._tokenize, []

    def killed_in_the_third_file(batch, tokenizer):
        if batch[0].part == 2:
            raise KeyboardInterrupt
        return tokenize(batch, tokenizer)

    def watched(batch, tokenizer):
        seen.extend(row.part for row in batch)
        return tokenize(batch, tokenizer)

    monkeypatch.setattr(token_shards, "_tokenize", killed_in_the_third_file)
    with pytest.raises(KeyboardInterrupt):
        load(path="data")
    if damaged:
        next(Path("cache").rglob("train/1/tokens.bin")).write_bytes(b"")
    monkeypatch.setattr(token_shards, "_tokenize", watched)
    assert load(path="data").fingerprint == left_alone
    assert 70 <= len(seen) < (210 if damaged else 100)


def test_a_large_source_is_not_read_again_until_it_changes(monkeypatch):
    monkeypatch.setattr(checksums, "BLOCK", 8)
    first = load(path=save("a.jsonl", jsonl(TEXTS)), tokenizer="bpe")
    with monkeypatch.context() as patch:
        patch.delattr(checksums, "_content")
        patch.delattr(documents.Part, "rows")
        assert load(path="a.jsonl", tokenizer="bpe").fingerprint == first.fingerprint
        again = load_corpus(TextSettings(path="a.jsonl", tokenizer="bpe"), first.tokenizer)
        assert again.fingerprint == first.fingerprint
    changed = load(path=save("a.jsonl", jsonl(TEXTS[1:])), tokenizer="bpe")
    assert changed.fingerprint != first.fingerprint


@pytest.mark.parametrize("tokenizer", ["ready.json", "char"])
def test_a_dataset_is_streamed_only_up_to_its_budget_and_only_once(tokenizer, monkeypatch):
    import datasets

    opened = []

    def rows(shards):
        for shard in shards:
            opened.append(shard)
            yield from ({"text": text} for text in some_texts(300, shard))

    stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": list(range(50))})
    monkeypatch.setattr(hub_datasets, "_reach_hub", lambda: None)
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, streaming: {"train": stream})
    corpus = load(dataset="some/set", max_tokens=20_000, tokenizer=tokenizer)
    assert 20_000 <= sum(map(len, corpus.splits.values())) < 20_200
    assert max(opened) < 4
    monkeypatch.delattr(datasets, "load_dataset")
    again = load(dataset="some/set", max_tokens=20_000, tokenizer=tokenizer)
    assert again.fingerprint == corpus.fingerprint


def test_a_ready_tokenizer_adds_pads_and_truncates_nothing(reference):
    eager = tokenizers.Tokenizer.from_str(reference.to_str())
    eager.enable_truncation(5)
    eager.enable_padding(length=9)
    eager.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, 0)])
    eager.save("eager.json")
    clean = load(path=save("a.jsonl", jsonl(TEXTS)))
    assert load(path="a.jsonl", tokenizer="eager.json").fingerprint == clean.fingerprint


def test_an_unclear_end_of_text_is_asked_for(reference):
    unclear = tokenizers.Tokenizer.from_str(reference.to_str())
    unclear.add_special_tokens(["</s>"])
    unclear.save("ready.json")
    with pytest.raises(UserError, match=r"task\.end_of_text .* </s>"):
        load(path=save("a.jsonl", jsonl(TEXTS)))
    assert load(path="a.jsonl", end_of_text="</s>").tokenizer.end_of_text_name == "</s>"
    save("tokenizer_config.json", json.dumps({"eos_token": {"content": END}}))
    assert load(path="a.jsonl").tokenizer.end_of_text_name == END


@pytest.fixture
def hub(reference, monkeypatch):
    """The files that a hub on loopback serves, by address."""
    from huggingface_hub import constants

    files = {"/some/model/resolve/main/tokenizer.json": reference.to_str().encode()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path)
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            if content:
                self.send_header("ETag", hashlib.sha1(content).hexdigest())
                self.send_header("Content-Length", len(content))
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", "hub")
        yield files
        server.shutdown()


def test_a_run_keeps_its_copy_of_a_tokenizer_from_the_hub(hub, train, reference):
    with pytest.raises(UserError, match="could not get other/model from the hub"):
        load(path=save("a.jsonl", jsonl(TEXTS)), tokenizer="other/model")
    run = train("task.path=a.jsonl", "task.tokenizer=some/model", "train.max_steps=2")
    hub.clear()
    shutil.rmtree("hub")
    shutil.rmtree("cache")
    tokenizer = stpnt_lab.load(run).tokenizer
    assert (tokenizer.end_of_text, tokenizer.encode(TEXTS[0])) == (
        0,
        reference.encode(TEXTS[0]).ids,
    )
    assert stpnt_lab.evaluate(run)["test"] == pytest.approx(run.results["test"])


def test_a_run_scores_and_inspects_each_document_as_if_alone(train):
    run = train(f"task.path={save('a.jsonl', jsonl(TEXTS))}", "task.tokenizer=ready.json")
    model, tokenizer = stpnt_lab.load(run, "cpu")
    losses = []
    for text in documents_of(load(path="a.jsonl"), "valid"):
        ids = torch.tensor([0, *tokenizer.encode(text), 0])
        losses += torch.nn.functional.cross_entropy(
            model(ids[None, :-1])[0][0], ids[1:], reduction="none"
        ).tolist()
    assert run.results["valid"]["loss"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert run.results["protocol"]["reset_at_documents"]
    assert stpnt_lab.inspect(run).losses == pytest.approx(losses, abs=1e-4)
    leaking = stpnt_lab.evaluate(run, ["task.reset_at_documents=false"])
    assert leaking["valid"]["loss"] != pytest.approx(np.mean(losses), rel=1e-5)


def test_a_run_on_plain_text_reads_documents_only_as_one_text(trained_run):
    changes = [f"task.path={save('a.jsonl', jsonl(TEXTS))}"]
    with pytest.raises(UserError, match=r"task\.documents=false"):
        stpnt_lab.evaluate(trained_run, changes)
    assert stpnt_lab.evaluate(trained_run, [*changes, "task.documents=false"])["test"]["tokens"]


def test_the_first_releases_settings_read_a_table_as_raw_text():
    rows = jsonl(TEXTS * 2)
    corpus = load(path=save("a.jsonl", rows), tokenizer="char", **TextSettings.FORMAT_1)
    assert "".join(corpus.tokenizer.decode(x.tolist()) for x in corpus.splits.values()) == rows


def test_a_scored_table_is_read_as_documents(train):
    run = train(f"task.path={save('a.jsonl', jsonl(TEXTS))}", "task.tokenizer=ready.json")
    held_out = documents_of(load(path="a.jsonl"), "test")
    file = save("test.jsonl", jsonl([None, *held_out]))
    assert stpnt_lab.evaluate(run, file=file)["text"] == pytest.approx(run.results["test"])
    with pytest.raises(UserError, match="has no column body"):
        stpnt_lab.evaluate(run, ["task.column=body"], file)


def test_a_run_on_plain_text_scores_a_table_as_lines(trained_run):
    table, lines = save("a.jsonl", jsonl(["the cat", "sat"])), save("a.txt", "the cat\nsat\n")
    assert stpnt_lab.evaluate(trained_run, file=table) == stpnt_lab.evaluate(
        trained_run, file=lines
    )
    notes = [stpnt_lab.inspect(trained_run, file=file).summary() for file in (table, lines)]
    assert notes[0] == notes[1]


@pytest.mark.parametrize("change", ["task.documents=false", "task.format=text"])
def test_evaluation_cannot_move_training_text_into_the_test_split(train, change):
    run = train(f"task.path={save('a.jsonl', jsonl(TEXTS))}", "task.tokenizer=ready.json")
    with pytest.raises(UserError, match="text that it was trained on"):
        stpnt_lab.evaluate(run, [change])
    same = stpnt_lab.evaluate(run, ["task.documents=true"])
    assert same["test"] == pytest.approx(run.results["test"])


def test_jobs_that_start_together_download_a_dataset_of_lines_once(monkeypatch):
    downloads = []

    def slow_parts(*_):
        downloads.append(1)
        time.sleep(0.5)
        return {"train": [sources.Part("shard", lambda: iter(TEXTS))]}

    monkeypatch.setattr(sources, "dataset_parts", slow_parts)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: load(dataset="Salesforce/wikitext"), range(2))
    assert (len(downloads), first.fingerprint) == (1, second.fingerprint)


def test_a_tsv_of_one_column_may_hold_commas():
    texts = [f"one, two, {number}" for number in range(30)]
    table = load(path=save("a.tsv", "\n".join(["text", *texts])))
    assert table.fingerprint == load(path=save("a.jsonl", jsonl(texts))).fingerprint


@pytest.mark.parametrize("quoted", [False, True])
def test_a_tsv_of_dialogue_keeps_its_rows_and_quotes(quoted):
    texts = [f'"Hello {n}, he said' if n % 2 else f'"Why {n}?" she asked' for n in range(30)]
    fields = ['"{}"'.format(x.replace('"', '""')) if quoted else x for x in texts]
    table = load(path=save("a.tsv", "\n".join(["id\ttext", *(f"7\t{x}" for x in fields)])))
    assert table.fingerprint == load(path=save("a.jsonl", jsonl(texts))).fingerprint


def test_a_kill_after_the_shuffle_tokenizes_nothing_again(monkeypatch, tmp_path):
    path = save("a.jsonl", jsonl(TEXTS))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "stpnt_lab.experiments.text.corpus.read_tokens", Mock(side_effect=KeyboardInterrupt)
        )
        load(path=path)
    monkeypatch.delattr(token_shards, "_tokenize")
    assert len(load(path=path).splits["train"])
    assert not list(tmp_path.glob("cache/tokens/*/shards"))
