# A Q-table agent trades 1,000 shares of JPM. It trains on 2008-09, and is tested on 2010-11.
# Add task.path=FILE.
base:
  task:
    kind: trading
    tickers: [JPM]
    start: 2008-01-01
    valid_from: 2009-09-01
    test_from: 2010-01-01
    end: 2011-12-31
    features: [sma, bollinger, momentum]
    account: [position]
    cash: 200000  # enough for 1,000 shares after heavy losses
    shares: 1000
    costs: {fee: 9.95, commission: 0, impact: 0.005}
  agent: {kind: q-learning}
  train: {max_steps: 100000}
grid:
  table:
    10 levels, daily: {agent.levels: 10, task.reward: daily}
    3 levels, daily: {agent.levels: 3, task.reward: daily}
    10 levels, on exit: {agent.levels: 10, task.reward: exit}
    3 levels, on exit: {agent.levels: 3, task.reward: exit}
tune: {lr: [0.02, 0.06, 0.2]}
earlier_trials: 12  # the same grid with half the cash, and Q-tables that started at random
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
