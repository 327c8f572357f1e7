from hypothesis import given
from hypothesis import strategies as st

from tasks.tokenizer import Tokenizer, fit_tokenizer

texts = st.text(st.characters(codec="utf-8", exclude_characters="\r"))
BPE = fit_tokenizer("bpe", ["the cat sat on the mat\n\n" * 20], 270)


@given(texts)
def test_characters_round_trip_one_token_each(text):
    text += " <unk> <eos> e\u0301"
    tokenizer = Tokenizer(fit_tokenizer("char", [text]).saved)
    assert len(tokenizer.encode(text)) == len(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_each_unseen_character_is_one_unknown_token():
    tokenizer = fit_tokenizer("char", ["ab"])
    assert tokenizer.encode("a☃☃b\r\n") == [2, 0, 0, 3, tokenizer.start]
    assert tokenizer.unknown == 0


def test_words_follow_wikitext():
    tokenizer = fit_tokenizer("word", [" b a<unk> b \n \n <unk> b\n"])
    assert tokenizer.vocabulary() == '["<unk>", "<eos>", "b", "a<unk>"]'
    assert tokenizer.encode("b  new\n\na<unk>") == [2, 0, 1, 1, 3]
    assert tokenizer.decode([2, 0, 1, 3]) == " b <unk>\n a<unk>"


def test_a_word_limit_keeps_the_most_frequent():
    tokenizer = fit_tokenizer("word", ["a b b c c c"], vocab_size=4)
    assert tokenizer.encode("c b a") == [2, 3, 0]


@given(texts)
def test_bpe_round_trips_any_text(text):
    assert BPE.decode(BPE.encode(text)) == text


def test_bpe_merges_and_has_no_unknown_token():
    assert len(BPE.encode("the cat")) == 2
    assert BPE.unknown is None
