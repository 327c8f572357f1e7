# War and Peace in a minute, with 0.3M parameters. In so short a time a larger model scores worse.
model: {width: 128, heads: 8, mlp_ratio: 2, features: identity, layers: [stpnt-context, stpnt-context]}
task: {corpus: war-and-peace, tokenizer: char, length: 64}
train: {max_seconds: 66, batch_size: 16, lr: 0.003, muon_lr_factor: 2.5, muon_momentum: 0.85, validations: 1}
