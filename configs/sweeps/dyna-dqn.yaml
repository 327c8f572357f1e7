# Does planning with a forest save episodes? More updates on real steps are the fair control.
base: cartpole
set:
  agent.activation: relu
  agent.n_step: 1
  agent.double: false
  agent.updates: 8
  agent.target: soft
  agent.trees: 8
  agent.forest_examples: 2000
  task.solved_return: 195
  task.valid_episodes: 3
  task.test_episodes: 20
  train.schedule: constant
  train.max_steps: 8000
  train.validations: 16
grid:
  agent:
    DQN: {}
    DQN, 4 times the updates: {agent.updates: 32}
    Dyna-DQN, 3 steps: {agent.planning: 3}
    Dyna-DQN, 12 steps: {agent.planning: 12}
    Dyna-DQN+, 3 steps: {agent.planning: 3, agent.bonus: 0.01, agent.levels: 4}
tune: {lr: [0.0003, 0.001, 0.003]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
claims:
  Dyna-DQN needs fewer episodes than DQN:
    {better: "Dyna-DQN, 3 steps", than: DQN, score: episodes-to-solve}
  Dyna-DQN needs fewer episodes than DQN with as many updates:
    {better: "Dyna-DQN, 3 steps", than: "DQN, 4 times the updates", score: episodes-to-solve}
  Too much planning hurts:
    {better: "Dyna-DQN, 3 steps", than: "Dyna-DQN, 12 steps", score: episodes-to-solve}
  Dyna-DQN+ is slower if the environment does not change:
    {better: "Dyna-DQN, 3 steps", than: "Dyna-DQN+, 3 steps", score: episodes-to-solve}
