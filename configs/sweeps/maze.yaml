# Does planning save episodes, and does Dyna-Q+ cost any, in an environment that does not change?
base: maze
set:
  train.max_steps: 40000
  train.validations: 40
  train.schedule: constant
  task.solved_return: -35
  task.max_episode_steps: 300
grid:
  agent:
    Q-learning: {train.max_steps: 200000, train.validations: 200}  # it needs longer
    Dyna-Q, from experience: {agent.planning: 50}
    Dyna-Q, from counts: {agent.planning: 50, agent.plan_from: counts}
    Dyna-Q+, from counts: {agent.planning: 50, agent.plan_from: counts, agent.bonus: 0.01}
tune: {lr: [0.02, 0.05, 0.2, 0.5, 1]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
claims:
  Dyna-Q needs fewer episodes than Q-learning:
    {better: "Dyna-Q, from experience", than: Q-learning, score: episodes-to-solve}
  Dyna-Q+ is slower if the environment does not change:
    {better: "Dyna-Q, from counts", than: "Dyna-Q+, from counts", score: episodes-to-solve}
