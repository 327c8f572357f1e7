"""Writing a text run as a folder that transformers loads."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
from tokenizers import normalizers

from stpnt_lab.commands.stored import open_stored
from stpnt_lab.config.schema import Raw
from stpnt_lab.experiments.base import FilePath
from stpnt_lab.experiments.text.experiment import TextExperiment
from stpnt_lab.experiments.text.hf.extra import require_transformers
from stpnt_lab.files import write
from stpnt_lab.messages import UserError, note
from stpnt_lab.runs.run import Run
from tasks.text import LONGEST_ROW
from tasks.tokenizer import Tokenizer

STUB = "modeling_stpnt"
# Subclasses, since `save_pretrained` copies the file that defines a class.
STUB_SOURCE = '''\
"""This model needs the package stpnt, with its extra hf."""

from stpnt_lab.experiments.text.hf import modeling


class StpntConfig(modeling.StpntConfig):
    pass


class StpntTokenizer(modeling.StpntTokenizer):
    pass


class StpntForCausalLM(modeling.StpntForCausalLM):
    config_class = StpntConfig
'''
ZERO_BYTE = "Ā"  # as a byte-level tokenizer spells it


def export(run: FilePath, out: FilePath, trust_code: bool = False) -> Path:
    """Write a text run into the new folder `out`, for `AutoModelForCausalLM` and `AutoTokenizer`.

    They load it with `trust_remote_code=True`. This needs the extra `hf`.
    """
    require_transformers()
    folder = Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{out} exists already. Export into a new or empty folder")
    experiment = open_stored(Run(run), ["device=cpu"], trust_code)
    if not isinstance(experiment, TextExperiment):
        raise UserError(f"only a run on text can be exported, not {experiment.config.task.kind}")
    if type(experiment).build_model is not TextExperiment.build_model:
        raise UserError("this run's task builds a model of its own, which cannot be exported")
    if experiment.is_adapted:
        note("The exported model has no eval.cache or eval.dynamic, so its scores will differ.")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        _write(experiment, Path(scratch))  # so that an error leaves no half of a model
        folder.mkdir(exist_ok=True)
        for part in list(Path(scratch).iterdir()):
            shutil.move(part, folder)
    return folder


def _write(experiment: TextExperiment, folder: Path) -> None:
    from transformers import GenerationConfig  # slow to import

    from stpnt_lab.experiments.text.hf import modeling

    weights, ours = experiment.load_model().state_dict(), experiment.tokenizer
    (folder / f"{STUB}.py").write_text(STUB_SOURCE, "utf-8")
    modeling.StpntTokenizer(**_tokenizer_options(ours)).save_pretrained(folder)

    reading = experiment.evaluation
    special = {
        "bos_token_id": ours.start,
        "eos_token_id": ours.end_of_text,
        "pad_token_id": ours.end_of_text,  # or `generate` would take <unk> in a prompt for padding
    }
    config = modeling.StpntConfig(
        model=_model_section(experiment, folder),
        length=experiment.settings.length,
        vocab_size=ours.vocab_size,
        reset_at=reading.reset_at,
        max_position_embeddings=LONGEST_ROW if reading.carry_state else reading.length,
        architectures=["StpntForCausalLM"],
        dtype="float32",
        auto_map={
            "AutoConfig": f"{STUB}.StpntConfig",
            "AutoModelForCausalLM": f"{STUB}.StpntForCausalLM",
        },
        **special,
    )
    config.save_pretrained(folder)
    GenerationConfig(**special).save_pretrained(folder)
    named = {f"model.{name}": x.contiguous().clone() for name, x in weights.items()}
    write(folder / "model.safetensors", safetensors.torch.save(named, {"format": "pt"}))


def _model_section(experiment: TextExperiment, folder: Path) -> Raw:
    """The user's own classes go into the folder, as they were trained."""
    config, run = experiment.config, experiment.run
    files = {
        key: f"{run.code.name}/{Path(name).name}"
        for key, name in config.own_classes().items()
        if key.startswith("model.") and ".py:" in name
    }
    if files:
        shutil.copytree(run.code, folder / run.code.name)
    return config.with_values(files).model.model_dump(mode="json")


def _tokenizer_options(ours: Tokenizer) -> dict[str, Any]:
    """It encodes as `Tokenizer.encode` does, and adds no token to the vocabulary."""
    inner = tokenizers.Tokenizer.from_str(ours.saved)
    line_ends = normalizers.Replace(tokenizers.Regex("\r\n?"), "\n")
    inner.normalizer = normalizers.Sequence([line_ends, *filter(None, [inner.normalizer])])
    inner.post_processor = None
    paddings = ours.end_of_text, ours.unknown, inner.token_to_id(ZERO_BYTE), ours.start
    return {
        "tokenizer_object": inner,
        "start_id": ours.start,
        "eos_token": ours.end_of_text_name,
        "pad_token": inner.id_to_token(next(x for x in paddings if x is not None)),
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "auto_map": {"AutoTokenizer": [None, f"{STUB}.StpntTokenizer"]},
    }
