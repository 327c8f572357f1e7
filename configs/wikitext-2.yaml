# WikiText-2 by word, with 8M parameters.
model:
  width: 192
  heads: 6
  layers: [stpnt-lstm, stpnt-lstm, stpnt-lstm, stpnt-lstm]
  dropout: {input: 0.1, word: 0.05, output: 0.1}
task: {corpus: wikitext-2, tokenizer: word, length: 128}
train: {max_epochs: 4, batch_size: 16, lr: 0.003, sampled_words: 1024, compile: true}
