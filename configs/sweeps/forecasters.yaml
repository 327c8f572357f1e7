# Daily stocks from 2000 on, walked forward from 2012 in six folds. Add task.path=FOLDER.
base: trading
set:
  task.strategy: forecaster
  task.valid_from: 2009-01-01
  task.test_from: 2012-01-01
  task.folds: 6
  task.cash: 19000000
  size.parameters: 4000
  size.key: model.mlp_ratio
grid:
  model:
    lstm: {model.layers: [lstm]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
    ponder-lstm: {model.layers: [{kind: ponder-lstm, max_ponder: 4}]}
    ponder-dnc: {model.layers: [{kind: ponder-dnc, max_ponder: 4, rows: 16, row_width: 8, read_heads: 1}]}
    forest: {task.strategy: forest, task.trees: 50}
tune: {lr: [0.001, 0.003, 0.01]}
earlier_trials: 13  # the same grid with unmatched sizes
seeds: [1, 2, 3, 4, 5]
