# STPNt beside RetNet, GLA and Gated DeltaNet on War and Peace.
# Each MLP is sized to equalise the parameter counts.
base: war-and-peace
set:
  model.width: 64
  train.max_steps: 1000
  train.batch_size: 8
  train.carry_state: false
  train.validations: 1
  train.compile: false
  size.parameters: 200300
  size.key: model.mlp_ratio
grid:
  model:
    stpnt-context: {model.layers: [stpnt-context, stpnt-context, stpnt-context, stpnt-context]}
    stpnt-lstm: {model.layers: [stpnt-lstm, stpnt-lstm, stpnt-lstm, stpnt-lstm]}
    retnet: {model.layers: [retnet, retnet, retnet, retnet]}
    gla: {model.layers: [gla, gla, gla, gla]}
    gated-deltanet: {model.layers: [gated-deltanet, gated-deltanet, gated-deltanet, gated-deltanet]}
    stpnt-delta: {model.layers: [stpnt-delta, stpnt-delta, stpnt-delta, stpnt-delta]}
tune: {lr: [0.004, 0.008, 0.016]}
seeds: [1, 2, 3]
