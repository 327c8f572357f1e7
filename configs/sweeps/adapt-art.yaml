# Does token context beat constant decay when asides get in the way? The share of asides is the
# difficulty. About 10 minutes on two cores.
base: adapt-art
set: {train.max_steps: 2000}
grid:
  model:
    linear: {model.layers: [linear]}
    stpnt-constant: {model.layers: [stpnt-constant]}
    stpnt-context: {model.layers: [stpnt-context]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
  task.aside: [0, 0.04, 0.12, 0.24]
tune: {lr: [0.005, 0.015, 0.045], at: {task.aside: 0.12}}
seeds: [1, 2, 3]
baseline: stpnt-constant
