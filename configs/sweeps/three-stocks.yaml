# The classic portfolio, 2013 to 2018. Add task.path=FOLDER.
base: trading
set:
  task.tickers: [AAPL, MSI, SBUX]
  task.env: portfolio
  task.cash: 20000
  task.test_share: 0.35
  size.parameters: 6000
  size.key: model.mlp_ratio
grid:
  encoder:
    MLP: {model.layers: [], agent.hidden: [32, 32], size.key: agent.hidden.0, train.batch_size: 512}
    lstm: {model.layers: [lstm]}
    stpnt-constant: {model.layers: [stpnt-constant]}
    stpnt-context: {model.layers: [stpnt-context]}
    stpnt-lstm: {model.layers: [stpnt-lstm]}
    ponder-dnc: {model.layers: [{kind: ponder-dnc, max_ponder: 4, rows: 16, row_width: 8, read_heads: 1}]}
tune: {lr: [0.001, 0.003, 0.01]}
earlier_trials: 36  # the same grid with unmatched sizes, under both values of task.allocation
seeds: [1, 2, 3, 4, 5]
