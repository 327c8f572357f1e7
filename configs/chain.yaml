# Follow key → key → key, with a DNC that may look up several times for one answer. The time
# penalty rises throughout training, so the run validates only once and keeps the final weights.
model:
  bare: true
  width: 32
  layers:
    - kind: ponder-dnc
      hidden: 64
      rows: 16
      row_width: 24
      max_ponder: 3
      time_penalty: 0.03
      halting_bias: -1.5
task: {kind: chain}
train:
  max_steps: 2500
  batch_size: 32
  lr: 0.008
  schedule: wsd
  weight_decay: 0.01
  penalty_warmup: 1
  precision: float32
  validations: 1
eval: {batch_size: 500}
