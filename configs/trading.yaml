# DQN with an STPNt encoder: short, flat or long the NASDAQ Composite, or your own task.path.
task: {kind: trading}
model: {width: 16, heads: 2, mlp_ratio: 0, layers: [stpnt-lstm]}
