# War and Peace in a minute, with 0.8M parameters.
# Two wide blocks fit more training steps into that time than four narrow ones.
model: {width: 192, heads: 6, mlp_ratio: 3.25, features: identity, layers: [stpnt-context, stpnt-context]}
task: {corpus: war-and-peace, tokenizer: char, length: 64}
train: {max_seconds: 55, batch_size: 16, lr: 0.003, muon_lr_factor: 2.5, muon_momentum: 0.85, validations: 1}
