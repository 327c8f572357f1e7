# A control: each return depends on the one 5 bars earlier, but the features reach back only 3 bars.
base: trading
set:
  task.synthetic: {bars: 10000, lag: 5, strength: 0.3, seed: 1}
  task.features: [return, sma-3, momentum-3]
  agent.burn_in: 8
  agent.discount: 0.5
  size.parameters: 4500
  size.key: model.mlp_ratio
grid:
  encoder:
    MLP: {model.layers: [], agent.hidden: [32, 32], size.key: agent.hidden.0, train.batch_size: 512}
    lstm: {model.layers: [lstm]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
tune: {lr: [0.001, 0.003, 0.01]}
seeds: [1, 2, 3, 4, 5]
