# Do our LSTM and fast weights reach the accuracy that Ba et al. (2016) report with 50 units?
# The task is theirs, with 4 pairs. The optimiser is ours, which needs far fewer steps.
base:
  model: {bare: true}
  task:
    kind: art
    pairs: 4
    keys: 26
    replacement: false
    train_examples: 100000
    valid_examples: 10000
    test_examples: 20000
  train: {max_epochs: 20, batch_size: 128, weight_decay: 0.01, precision: float32, validations: 10}
  eval: {batch_size: 1000}
grid:
  model:
    lstm: {model.layers: [{kind: lstm, hidden: 50}]}
    fast-weights: {model.layers: [{kind: fast-weights, hidden: 50}]}
tune: {lr: [0.01, 0.02, 0.04]}
seeds: [1, 2, 3]
