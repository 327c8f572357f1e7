# Daily futures from 1990 on, walked forward from 2003 in four folds. Add task.path=FOLDER.
base: trading
set:
  task.strategy: forecaster
  task.valid_from: 2000-01-01
  task.test_from: 2003-01-01
  task.end: 2015-06-30  # after this, many roll gaps in Quantiacs' files are wrong
  task.folds: 4
  task.cash: 20000000  # enough that whole contracts come close to their target volatility
  # The forecasters see the year that momentum sees, and look ahead for the month that it holds.
  task.features: [return, sma, bollinger, rsi, macd, volatility, momentum-21, momentum-63, momentum-126, momentum-252]
  task.horizon: 21
  task.label_window: 252
  task.band: 0.25
  task.band_centre: zero
  size.parameters: 5700
grid:
  model:
    momentum: {task.strategy: momentum}
    lstm: {model.layers: [lstm]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
    ponder-dnc: {model.layers: [{kind: ponder-dnc, max_ponder: 4, rows: 16, row_width: 8, read_heads: 1}]}
tune: {lr: [0.001, 0.003, 0.01]}
seeds: [1, 2, 3]
