# Do PonderDNC's steps rise with the hops, and does that save steps? A high time penalty from the
# start makes it give up on three hops, so it first learns the task with almost none. The fixed
# repeats train in the same two stages.
base: chain
set:
  task.hops: 3
  model.layers.0.rows: 10
  model.layers.0.mask: true
pretrain:
  fixed:
    set: {model.layers.0.repeats: 3, train.max_steps: 4000}
  pondering:
    set: {model.layers.0.max_ponder: 3, model.layers.0.time_penalty: 0.005, train.max_steps: 4000}
grid:
  model:
    dnc, 3 repeats: {pretrain: fixed, model.layers.0.repeats: 3}
    dnc, 4 repeats: {pretrain: fixed, model.layers.0.repeats: 4}
    ponder-dnc: {pretrain: pondering, model.layers.0.max_ponder: 4, model.layers.0.time_penalty: 0.15}
  train.max_steps: [1500, 6000]
tune: {lr: [0.004, 0.008, 0.016], at: {train.max_steps: 1500}}
seeds: [1, 2, 3]
claims:
  PonderDNC is more accurate than 3 repeats:
    {better: ponder-dnc, than: "dnc, 3 repeats", at: &long {train.max_steps: 6000}}
  It is more accurate than 4 repeats: {better: ponder-dnc, than: "dnc, 4 repeats", at: *long}
  It takes fewer steps than 3 repeats:
    {better: ponder-dnc, than: "dnc, 3 repeats", at: *long, score: ponder-steps}
  It takes fewer steps than 4 repeats:
    {better: ponder-dnc, than: "dnc, 4 repeats", at: *long, score: ponder-steps}
