# Which models can copy four times as much as they were trained on, at about 15,500 parameters?
base: copy
grid:
  model:
    lstm: {model.layers: [{kind: lstm, hidden: 45}]}
    dnc, as published: {model.layers.0.mask: false, model.layers.0.wipe: false, model.layers.0.sharpen: false}
    dnc, corrected: {}
tune: {lr: [0.005, 0.015]}
seeds: [1, 2, 3, 4, 5]
