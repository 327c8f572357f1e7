# Does bounded plasticity help the published STPN-RNN, on its own task? It trains with our optimiser,
# for a fiftieth of the published steps.
base: art-stpn
set:
  train.max_steps: 3000
  train.optimizer: muon
  train.schedule: wsd
  train.warmup: 0.02
  train.clip: 1
  train.weight_decay: 0.01
  eval.batch_size: 1000
grid:
  model.plasticity: [free, bounded]
tune: {lr: [0.01, 0.02, 0.04]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
claims:
  Bounded plasticity improves STPN-RNN: {better: bounded, than: free}
  With it STPN-RNN solves the task sooner: {better: bounded, than: free, score: steps-to-solve}
