# War and Peace by character, with 0.8M parameters.
model:
  width: 128
  heads: 4
  layers: [stpnt-lstm, stpnt-lstm, stpnt-lstm, stpnt-lstm]
task: {corpus: war-and-peace, tokenizer: char, length: 128}
train: {max_epochs: 4, batch_size: 16, lr: 0.005, compile: true}
