"""A tokenizer that someone else fitted: from the hub, or from a `tokenizer.json`."""

import json
from contextlib import suppress
from pathlib import Path

import tokenizers

from stpnt_lab.messages import UserError, first_line
from tasks.tokenizer import END_OF_TEXT, Tokenizer

USUAL_ENDS = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
MOST_NAMED = 10


def ready_tokenizer(name: str, end_of_text: str | None, for_documents: bool) -> Tokenizer:
    file = Path(name) if Path(name).is_absolute() else _download(name)
    file = file / "tokenizer.json" if file.is_dir() else file
    try:
        inner = plain(tokenizers.Tokenizer.from_str(file.read_text("utf-8-sig")))
    except Exception as error:  # the library raises no narrower kind
        raise UserError(f"task.tokenizer: could not read {file} ({first_line(error)})") from error

    saved = inner.to_str()
    # Plain text begins after a line end, if it can.
    if not for_documents and (for_plain_text := Tokenizer(saved)).lead:
        return for_plain_text
    added = inner.get_added_tokens_decoder().values()
    specials = [token.content for token in added if token.special]
    usual = [token for token in USUAL_ENDS if token in specials]
    end_of_text = end_of_text or _declared_end(file) or (usual[0] if len(usual) == 1 else None)
    if end_of_text is None or (number := inner.token_to_id(end_of_text)) is None:
        raise UserError(
            f"set task.end_of_text to the token of {name} that ends a document. "
            f"Its special tokens are: {', '.join(specials[:MOST_NAMED]) or 'none'}"
        )
    return Tokenizer(saved, number)


def plain(inner: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Without the options that would change the tokens of a corpus in silence."""
    inner.no_truncation()
    inner.no_padding()
    if getattr(inner.model, "dropout", None):
        inner.model.dropout = None
    return inner


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download  # slow to import

    try:
        file = hf_hub_download(name, "tokenizer.json")
        with suppress(errors.EntryNotFoundError):
            hf_hub_download(name, "tokenizer_config.json")
    except Exception as error:  # the library raises a dozen kinds
        raise UserError(
            f"task.tokenizer: could not get {name} from the hub ({first_line(error)}). "
            "Give char, word, bpe, a model on the hub, or the path of a tokenizer.json"
        ) from error
    return Path(file)


def _declared_end(tokenizer_file: Path) -> str | None:
    """In the file that transformers and our runs keep beside a tokenizer."""
    file = tokenizer_file.with_name("tokenizer_config.json")
    try:
        token = json.loads(file.read_bytes()).get("eos_token") if file.is_file() else None
    except ValueError as error:
        raise UserError(f"task.tokenizer: {file} is not JSON ({error})") from None
    return token["content"] if isinstance(token, dict) else token
