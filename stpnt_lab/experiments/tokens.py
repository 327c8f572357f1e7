"""What text and the toy tasks on symbols share: a model that reads tokens."""

from functools import partial

from stpnt import CachedModel, LanguageModel, OneHotModel
from stpnt_lab.config import Config
from stpnt_lab.messages import UserError
from stpnt_lab.models.stack import build_model_cache, build_stack

MAX_ONE_HOT = 4096


def build_token_model(config: Config, vocab_size: int) -> LanguageModel:
    model, dropout = config.model, config.model.dropout
    if model.bare:
        if vocab_size > MAX_ONE_HOT:
            raise UserError(f"model.bare takes up to {MAX_ONE_HOT:,} symbols, not {vocab_size:,}")
        return OneHotModel(build_stack(config, vocab_size), vocab_size)
    stack, cache = build_stack(config), build_model_cache(config)
    kind = partial(CachedModel, cache=cache) if cache else LanguageModel
    built = kind(
        stack,
        vocab_size,
        model.width,
        tie_embeddings=model.tie_embeddings,
        max_length=config.length if model.preset == "thesis" else None,
        input_dropout=dropout.input,
        word_dropout=dropout.word,
        output_dropout=dropout.output,
        locked_dropout=dropout.locked,
        sampled_words=config.train.sampled_words,
    )
    if cache and config.train.only_cache:
        built.requires_grad_(False)
        cache.requires_grad_()
    return built
