# Multi-query associative recall: 8 pairs among 128 keys and 128 values, each asked for once.
model: {width: 64, heads: 2, layers: [stpnt-lstm, stpnt-lstm]}
task: {kind: mqar}
train: {max_steps: 2000, batch_size: 64, lr: 0.01, weight_decay: 0.01}
