"""An exported run in transformers and in lm-evaluation-harness."""

import json
import math
import shutil
from pathlib import Path

import pytest
import tokenizers
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import stpnt_lab
from stpnt_lab import UserError
from stpnt_lab.experiments.text.hf.export import export

PROMPTS = ["apple apple\nbrick br", "c", "dwarf dwarf\ncloud cloud\napple"]
MIXED = "model.layers=[softmax,stpnt-lstm,lstm,gated-deltanet]"
OWN_LAYER = """
from stpnt import layers

class Doubled(layers.GRU):
    def __init__(self, width):
        super().__init__(width)

    def forward(self, x, state=None):
        return super().forward(2 * x, state)
"""


@pytest.fixture(scope="module")
def exported(config, text_file, tmp_path_factory):
    """Gives the run, its folder, the model and the tokenizer. Each kind is made once."""
    home, made = tmp_path_factory.mktemp("exported"), {}
    lines = text_file.read_text().splitlines()
    rows = [json.dumps({"text": "\n".join(lines[n : n + 4])}) for n in range(0, 1000, 4)]
    (home / "rows.jsonl").write_text("\n".join(rows))
    (home / "own.py").write_text(OWN_LAYER)
    ready = tokenizers.BertWordPieceTokenizer()
    ready.train_from_iterator(lines, 40, show_progress=False)
    ready.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    ready.save(str(home / "ready.json"))
    kinds = {
        "char": [MIXED],
        "word": ["task.tokenizer=word", "model.tie_embeddings=false"],
        "bpe": ["task.tokenizer=bpe", "task.vocab_size=262"],
        "ready": [f"task.tokenizer={home}/ready.json"],
        "documents": [f"task.path={home}/rows.jsonl"],
        "thesis": ["model.preset=thesis", "task.length=48"],
        "bare": [
            "model.bare=true",
            "model.layers=[gru]",
            "model.dropout={input: 0, word: 0, residual: 0, output: 0}",
        ],
        "own": [f"model.layers=[{home}/own.py:Doubled]"],
        "cache": ["model.cache=16"],
    }

    def get(kind):
        if kind not in made:
            run = stpnt_lab.train(config, kinds[kind], home / f"{kind}-run")
            folder = export(run, home / f"{kind}-first", trust_code=True).rename(home / kind)
            loaders = AutoModelForCausalLM, AutoTokenizer
            made[kind] = (
                run,
                folder,
                *(x.from_pretrained(folder, trust_remote_code=True) for x in loaders),
            )
        return made[kind]

    return get


@pytest.mark.parametrize(
    "kind", ["char", "word", "bpe", "ready", "documents", "thesis", "bare", "own", "cache"]
)
def test_tokens_logits_and_greedy_text_are_ours(exported, kind):
    run, _, model, tokenizer = exported(kind)
    ours, our_tokenizer = stpnt_lab.load(run, "cpu", trust_code=True)
    text = "apple\r\nb<unk> <|endoftext|> é\0Ā <eos>\n"
    assert tokenizer(text).input_ids == our_tokenizer.encode(text)
    assert len(tokenizer) == our_tokenizer.vocab_size
    known = our_tokenizer.encode(PROMPTS[2])
    assert tokenizer.decode(known, skip_special_tokens=True) == our_tokenizer.decode(known)

    tokens = torch.tensor([[tokenizer.bos_token_id, *known]])
    assert tokens[0, 0] == our_tokenizer.start
    with torch.no_grad():
        torch.testing.assert_close(model(tokens).logits, ours(tokens)[0])
        made = model.generate(
            tokens,
            max_new_tokens=6,
            min_new_tokens=6,
            output_logits=True,
            return_dict_in_generate=True,
        )
        whole = ours(made.sequences[:, :-1])[0][:, len(known) :]
    torch.testing.assert_close(torch.stack(made.logits, 1), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["char", "documents", "thesis", "cache"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("beams", [1, 3])
def test_a_padded_batch_generates_what_each_prompt_does_alone(exported, kind, side, beams):
    *_, model, tokenizer = exported(kind)
    options = {"max_new_tokens": 6, "num_beams": beams, "min_new_tokens": 6}
    batch = tokenizer(PROMPTS, padding=True, padding_side=side, return_tensors="pt")
    together = model.generate(**batch, **options)[:, -6:]
    for prompt, row in zip(PROMPTS, together, strict=True):
        alone = tokenizer(prompt, return_tensors="pt")
        assert row.equal(model.generate(**alone, **options, use_cache=False)[0, -6:])


def test_generation_reads_each_token_once_and_can_go_on_from_its_state(exported):
    *_, model, tokenizer = exported("char")
    prompt, lengths = tokenizer("apple", return_tensors="pt").input_ids, []
    with model.model.stack.register_forward_pre_hook(lambda _, x: lengths.append(x[0].shape[1])):
        first = model.generate(prompt, max_new_tokens=3, return_dict_in_generate=True)
        second = model.generate(first.sequences, cache=first.cache, max_new_tokens=2)
    assert lengths == [5, 1, 1, 1, 1]
    assert second.equal(model.generate(prompt, max_new_tokens=5))


def test_a_document_starts_from_an_empty_state(exported):
    *_, model, tokenizer = exported("documents")
    second = [tokenizer.eos_token_id, *tokenizer("brick b").input_ids]
    both = torch.tensor([tokenizer("apple").input_ids + second])
    torch.testing.assert_close(model(both).logits[:, 5:], model(torch.tensor([second])).logits)


def test_it_can_be_trained_saved_and_loaded_again(exported):
    run, folder, _, tokenizer = exported("char")
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    tokens = tokenizer(PROMPTS[2], return_tensors="pt").input_ids
    loss = model(tokens, labels=tokens).loss
    wanted = stpnt_lab.load(run, "cpu").model.loss(tokens[:, :-1], tokens[:, 1:])[0]
    assert loss.item() == pytest.approx(wanted.item())
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    model.save_pretrained("tuned")
    tokenizer.save_pretrained("tuned")
    again = AutoModelForCausalLM.from_pretrained("tuned", trust_remote_code=True)
    assert again(tokens, labels=tokens).loss == model(tokens, labels=tokens).loss < loss
    same = AutoTokenizer.from_pretrained("tuned", trust_remote_code=True)
    assert (same.bos_token_id, same("<unk>")) == (tokenizer.bos_token_id, tokenizer("<unk>"))


def test_an_export_names_no_path_and_overwrites_nothing(exported):
    run, folder, *_ = exported("own")
    assert str(folder.parent) not in "".join(x.read_text() for x in folder.glob("*.json"))
    with pytest.raises(UserError, match="exists already"):
        export(run, run.folder, trust_code=True)
    with pytest.raises(UserError, match="trust"):
        export(run, "new")
    shutil.copytree(exported("char")[0], "damaged")
    Path("damaged/weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="weights"):
        export("damaged", "new")
    assert [path.name for path in Path().iterdir()] == ["damaged"]


def harness(folder, rows, **task):
    """The results of a local task."""
    import lm_eval
    from lm_eval.tasks import TaskManager

    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"data_files": {"test": str(Path("rows.jsonl").resolve())}}
    task |= {"task": "local", "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    return lm_eval.simple_evaluate(
        "hf", {"pretrained": str(folder), "trust_remote_code": True}, [task], batch_size=2,
        device="cpu", bootstrap_iters=0, task_manager=TaskManager(include_defaults=False),
    )  # fmt: skip


@pytest.mark.parametrize("kind", ["char", "word", "bpe", "cache"])
def test_the_harness_finds_our_perplexities(exported, kind):
    run, folder, *_ = exported(kind)
    texts, ours = ["apple apple\nbrick brick\n" * 9, "\ncloud  naïve\ndwarf"], []
    for text in texts:
        Path("a.txt").write_text(text, "utf-8")
        ours.append(stpnt_lab.evaluate(run, file="a.txt")["text"])
    task = {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"}
    theirs = harness(folder, [{"text": x} for x in texts], **task)["results"]["local"]
    bits = sum(x["bits_per_byte"] * x["bytes"] for x in ours) / sum(x["bytes"] for x in ours)
    nats = sum(math.log(x["word_perplexity"]) * x["words"] for x in ours)
    assert theirs["bits_per_byte,none"] == pytest.approx(bits, rel=1e-5)
    assert theirs["word_perplexity,none"] == pytest.approx(
        math.exp(nats / sum(x["words"] for x in ours)), rel=1e-4
    )


@pytest.mark.parametrize(
    "task",
    [
        {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "answer"},
        {
            "output_type": "generate_until",
            "doc_to_target": "ending",
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": 9},
        },
    ],
)
def test_the_harness_asks_questions_that_a_trained_model_answers(trained_run, task):
    from lm_eval.utils import make_table

    rows = [
        {
            "text": f"{before}\n{word}",
            "choices": ["brick", "cloud"],
            "answer": n,
            "ending": f" {word}",
        }
        for n, (before, word) in enumerate([("apple apple", "brick"), ("", "cloud")])
    ]
    results = harness(export(trained_run, "model"), rows, doc_to_text="text", **task)
    scores = results["results"]["local"]
    assert scores.get("acc,none", scores.get("exact_match,none")) == 1
    assert "local" in make_table(results)
