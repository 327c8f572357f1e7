# The 2,039-parameter STPN-RNN of Garcia Rodriguez et al. (2022), set up as in their code.
model:
  bare: true
  plasticity: free
  layers: [{kind: stpn-rnn, hidden: 11}]
task:
  kind: art
  pairs: 3
  keys: 26
  replacement: false
  train_examples: 100000
  valid_examples: 10000
  test_examples: 20000
train:
  max_epochs: 200
  batch_size: 128
  optimizer: adamw
  lr: 0.001
  betas: [0.9, 0.999]
  weight_decay: 0
  clip: null
  warmup: 0
  schedule: constant
  precision: float32
  validations: 20
