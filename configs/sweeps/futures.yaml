# One-minute bars of E-mini S&P 500 futures. Add task.path=FILE.
base: trading
set:
  task.strategy: forecaster
  task.folds: 3
  task.test_share: 0.4
  # Half a tick, and about $2 a contract. Volume counts contracts of 50 units, so there is no volume limit.
  task.costs: {impact: 0.00003, commission: 0.00001, borrow: 0, volume_share: null}
grid:
  model:
    forest: {task.strategy: forest, task.trees: 50}
    ponder-dnc: {model.layers: [{kind: ponder-dnc, max_ponder: 4, rows: 16, row_width: 8, read_heads: 1}]}
tune: {lr: [0.001, 0.003, 0.01]}
seeds: [1, 2, 3, 4, 5]
