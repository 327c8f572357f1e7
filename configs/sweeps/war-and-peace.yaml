# Context against constant decay, one STPNt block against a stack of them, and bounded against free
# plasticity. The state is reset for every model, to be fair to linear attention.
base: war-and-peace
set: {model.width: 64, train.max_steps: 1000, train.batch_size: 8, train.carry_state: false, train.validations: 2}
grid:
  model:
    linear: {model.layers: [linear, linear, linear, linear]}
    constant: {model.layers: [stpnt-constant, stpnt-constant, stpnt-constant, stpnt-constant]}
    context: {model.layers: [stpnt-context, stpnt-context, stpnt-context, stpnt-context]}
    context free:
      model.layers: [stpnt-context, stpnt-context, stpnt-context, stpnt-context]
      model.plasticity: free
    context, then 3 linear: {model.layers: [stpnt-context, linear, linear, linear]}
    context free, then 3 linear:
      model.layers: [stpnt-context, linear, linear, linear]
      model.plasticity: free
  model.preset: [modern, thesis]
tune: {lr: [0.003, 0.008, 0.02]}
seeds: [1, 2, 3]
baseline: context
claims:
  Token context beats constant decay (modern):
    {better: context, than: constant, at: &modern {model.preset: modern}}
  Token context beats constant decay (thesis):
    {better: context, than: constant, at: &thesis {model.preset: thesis}}
  Bounded plasticity helps (modern): {better: context, than: context free, at: *modern}
  Bounded plasticity helps (thesis): {better: context, than: context free, at: *thesis}
  One block beats a stack (modern): {better: "context, then 3 linear", than: context, at: *modern}
  One block beats a stack (thesis): {better: "context, then 3 linear", than: context, at: *thesis}
