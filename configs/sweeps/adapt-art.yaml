# Does token context beat constant decay when asides get in the way? Each MLP is sized to equalise
# the parameter counts.
base: adapt-art
set: {size.parameters: 9000, size.key: model.mlp_ratio, train.max_steps: 2500, train.validations: 10}
grid:
  model:
    linear, with positions: {model.layers: [linear], model.preset: thesis, model.conv: 4, model.norm: rms}
    stpnt-constant: {model.layers: [stpnt-constant]}
    stpnt-context: {model.layers: [stpnt-context]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
tune: {lr: [0.01, 0.025, 0.06]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
baseline: stpnt-constant
claims:
  Constant decay beats the Linear Transformer: {better: stpnt-constant, than: "linear, with positions"}
  Token context beats constant decay: {better: stpnt-context, than: stpnt-constant}
  The LSTM gate beats token context: {better: stpnt-lstm, than: stpnt-context}
