# The thesis's claims about length, memory and cell size, with two narrow layers and three epochs.
base: wikitext-2
set:
  model.width: 64
  model.heads: 4
  model.mlp_ratio: 2
  task.valid_tokens: 50000
  train.max_epochs: 3
  train.batch_size: 8
  train.sampled_words: 256
  train.carry_state: false
  train.validations: 1
  train.compile: false
grid:
  model:
    linear: {model.layers: [linear, linear]}
    softmax: {model.layers: [softmax, softmax]}
    stpnt-constant: {model.layers: [stpnt-constant, stpnt-constant]}
    stpnt-context: {model.layers: [stpnt-context, stpnt-context]}
    stpnt-lstm: {model.layers: [{kind: stpnt-lstm}, {kind: stpnt-lstm}]}
  variant:  # every batch has 1,024 tokens
    length 64: {task.length: 64, train.batch_size: 16}
    length 128: {}
    length 512: {task.length: 512, train.batch_size: 2}
    16 heads: {model.heads: 16}  # a smaller state: width² / heads numbers in each layer's memory
    cell of 64: {model.layers.0.cell_size: 64, model.layers.1.cell_size: 64}
skip:  # the cells that no claim needs
  - {variant: length 64, model: [linear, stpnt-constant]}
  - {variant: length 512, model: [linear, softmax, stpnt-lstm]}
  - {variant: 16 heads, model: [softmax, stpnt-constant, stpnt-context]}
  - {variant: cell of 64, model: [linear, softmax, stpnt-constant, stpnt-context]}
tune: {lr: [0.004, 0.008, 0.016], at: {variant: length 128}}
seeds: [1, 2, 3]
evaluate: {carried: true}
claims:
  STPNt beats the Linear Transformer: {better: stpnt-lstm, than: linear, at: {variant: length 128}}
  It does so when memory is small: {better: stpnt-lstm, than: linear, at: {variant: 16 heads}}
  Constant decay beats token context at 128 tokens:
    {better: stpnt-constant, than: stpnt-context, at: {variant: length 128}}
  Token context beats constant decay at 512 tokens:
    {better: stpnt-context, than: stpnt-constant, at: {variant: length 512}}
  STPNt-LSTM improves from 64 to 128 tokens:
    {better: {variant: length 128}, than: {variant: length 64}, at: {model: stpnt-lstm}}
  So does token context, against the thesis:
    {better: {variant: length 128}, than: {variant: length 64}, at: {model: stpnt-context}}
  So does softmax, against the thesis:
    {better: {variant: length 128}, than: {variant: length 64}, at: {model: softmax}}
  A larger LSTM cell helps:
    {better: {variant: cell of 64}, than: {variant: length 128}, at: {model: stpnt-lstm}}
  Carrying state at evaluation helps STPNt-LSTM:
    {better: stpnt-lstm, than: stpnt-lstm, carried: better, at: {variant: length 128}}
  It helps the Linear Transformer:
    {better: linear, than: linear, carried: better, at: {variant: length 128}}
