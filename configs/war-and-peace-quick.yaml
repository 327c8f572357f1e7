# The most that a minute of two cores buys on War and Peace, with 0.8M parameters.
model:
  width: 128
  heads: 4
  layers: [stpnt-lstm, stpnt-lstm, stpnt-lstm, stpnt-lstm]
task: {corpus: war-and-peace, tokenizer: char, length: 128}
train: {max_seconds: 60, batch_size: 16, lr: 0.005, validations: 1, compile: true}
