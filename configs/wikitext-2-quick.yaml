# WikiText-2 by word in a few minutes on one core, with 4.4M parameters, nearly all in the embedding.
model: {width: 128, heads: 4, mlp_ratio: 2, features: identity, layers: [stpnt-context]}
task: {corpus: wikitext-2, tokenizer: word, length: 32}
train:
  max_seconds: 75
  batch_size: 32
  lr: 0.008
  muon_lr_factor: 2.5
  muon_momentum: 0.85
  clip: null # it would take two more passes over the embedding's gradient
  sampled_words: 256
  validations: 1
