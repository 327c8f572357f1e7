# Retrieval among asides and changes of topic.
model: {width: 32, heads: 2, layers: [stpnt-lstm]}
task: {kind: adapt-art}
train: {max_steps: 5000, batch_size: 16, lr: 0.02, weight_decay: 0.01, precision: float32}
