# Which encoders can stand in for the hidden velocities?
base: cartpole-hidden
grid:
  encoder:
    none (MLP): {model.layers: [], agent.hidden: [64, 64], train.batch_size: 256}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
    lstm: {model.layers: [lstm]}
    ponder-lstm: {model.layers: [{kind: ponder-lstm, max_ponder: 4}]}
    ponder-dnc: {model.layers: [{kind: ponder-dnc, max_ponder: 4, rows: 16, row_width: 8, read_heads: 1}]}
    stpn-rnn: {model.layers: [stpn-rnn]}
tune: {lr: [0.003, 0.01]}
seeds: [1, 2, 3]
