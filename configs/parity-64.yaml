# Graves's parity at its full 64 bits. The learning rate was the best of three on 32 bits, where
# learning starts much sooner.
model:
  bare: true
  width: 64
  layers: [{kind: ponder-lstm, hidden: 96, max_ponder: 4, time_penalty: 0.001, halting_bias: -2}]
task: {kind: parity, bits: 64, valid_examples: 10000}
train: {max_steps: 40000, batch_size: 1024, lr: 0.01, weight_decay: 0.01, penalty_warmup: 1, precision: float32, validations: 20}
eval: {batch_size: 2000}
