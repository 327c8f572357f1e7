# Does forgetting matter more when memory is small? More heads at the same width give a smaller
# state (width² / heads numbers per layer), and leave the other weights as they are.
base: wikitext-2
set: {train.sampled_words: null, model.width: 64, train.max_epochs: 1, train.carry_state: false, train.validations: 1, train.compile: false}
grid:
  model:
    linear: {model.layers: [linear, linear]}
    stpnt-lstm: {model.layers: [stpnt-lstm, stpnt-lstm]}
  model.heads: [1, 4, 16]
tune: {lr: [0.006, 0.012, 0.024], at: {model.heads: 4}}
seeds: [1]
