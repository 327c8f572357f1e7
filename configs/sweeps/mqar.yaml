# Recall of 8 pairs from a small memory. Each MLP is sized to equalise the parameter counts.
base: mqar
set:
  model.width: 32
  task.length: 32
  task.keys: 32
  task.values: 32
  train.max_steps: 2000
  train.batch_size: 32
  train.validations: 10
  eval.batch_size: 500
  size.parameters: 9000
  size.key: model.mlp_ratio
grid:
  model:
    stpnt-context: {model.layers: [stpnt-context]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
    stpnt-delta: {model.layers: [stpnt-delta]}
    linear: {model.layers: [linear]}
    retnet: {model.layers: [retnet]}
    gla: {model.layers: [gla]}
    gated-deltanet: {model.layers: [gated-deltanet]}
tune: {lr: [0.005, 0.012, 0.03]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
claims:
  STPNt beats the Linear Transformer: {better: stpnt-context, than: linear}
  STPNt beats RetNet: {better: stpnt-context, than: retnet}
  STPNt beats GLA: {better: stpnt-context, than: gla}
  STPNt beats Gated DeltaNet: {better: stpnt-context, than: gated-deltanet}
  STPNt with the delta rule beats Gated DeltaNet: {better: stpnt-delta, than: gated-deltanet}
