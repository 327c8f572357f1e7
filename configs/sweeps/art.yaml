# Does STPNt beat the Linear Transformer and recurrent baselines on ART with replacement, at about
# equal size? The task is half that of the config `art`, so that an LSTM can solve it.
base: art
set:
  task.pairs: 8
  task.keys: 4
  model.mlp_ratio: 1
  size.parameters: 6500
  train.max_steps: 3000
  train.schedule: wsd
  train.validations: 20
  eval.batch_size: 500
grid:
  model:
    # Without positions, one linear layer cannot tell which value came last.
    linear, with positions: {model.layers: [linear], model.preset: thesis, model.conv: 4, model.norm: rms}
    stpnt-constant: {model.layers: [stpnt-constant]}
    stpnt-context: {model.layers: [stpnt-context]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
    stpnt-lstm free: {model.layers: [stpnt-lstm], model.plasticity: free}
    # The recurrent baselines learn more slowly, so they get more steps. These two have the warm-up
    # and the validations at the same steps as the rows above, so that their steps to solve compare.
    gru: {model.layers: [gru], train.max_steps: 8000, train.validations: 53, train.warmup: 0.0075}
    lstm: {model.layers: [lstm], train.max_steps: 8000, train.validations: 53, train.warmup: 0.0075}
    # These two keep their published form, without a block around them. Fast weights also keep their
    # published 50 units, which gives them fewer parameters than any other row, and the most state.
    fast-weights:
      model.layers: [{kind: fast-weights, hidden: 50}]
      model.bare: true
      size.parameters: null
      train.max_steps: 8000
      tune: {model.layers.0.write_rate: [0.05, 0.5]}
    stpn-rnn:
      model.layers: [{kind: stpn-rnn, hidden: 32}]
      model.bare: true
      size.key: model.layers.0.hidden
      train.max_steps: 8000
tune: {lr: [0.005, 0.015, 0.045], trials: 6}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
claims:
  STPNt beats the Linear Transformer: {better: stpnt-lstm, than: "linear, with positions"}
  STPNt solves it sooner than the Linear Transformer:
    {better: stpnt-lstm, than: "linear, with positions", score: steps-to-solve}
  STPNt beats the GRU: {better: stpnt-lstm, than: gru}
  STPNt solves it sooner than the GRU: {better: stpnt-lstm, than: gru, score: steps-to-solve}
  STPNt beats the LSTM: {better: stpnt-lstm, than: lstm}
  STPNt solves it sooner than the LSTM: {better: stpnt-lstm, than: lstm, score: steps-to-solve}
  STPNt beats fast weights: {better: stpnt-lstm, than: fast-weights}
  STPNt beats STPN-RNN: {better: stpnt-lstm, than: stpn-rnn}
  Bounded plasticity improves STPNt: {better: stpnt-lstm, than: stpnt-lstm free}
