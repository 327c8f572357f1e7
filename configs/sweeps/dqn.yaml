# Does a target network steady DQN, and does GELU beat ReLU and Tanh?
# This is one-step DQN, without double Q-learning.
base: cartpole
set:
  agent.activation: relu
  agent.n_step: 1
  agent.double: false
  agent.updates: 8
  agent.target: soft
  agent.target_every: 500
  task.valid_episodes: 3
  task.test_episodes: 20
  train.schedule: constant
  train.max_steps: 20000
  train.validations: 20
grid:
  agent:
    no target: {agent.target: none}
    hard target: {agent.target: hard}
    soft target: {}
    soft, GELU: {agent.activation: gelu}
    soft, Tanh: {agent.activation: tanh}
    # The Huber loss down-weights the rare terminal steps, which alone keep the Q-values bounded.
    no target, squared loss: {agent.target: none, agent.huber: null}
    soft, squared loss: {agent.huber: null}
tune: {lr: [0.0003, 0.001, 0.003]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
baseline: soft target
claims:
  A target network raises the average return:
    {better: "soft, squared loss", than: "no target, squared loss", score: average-valid-return}
  A target network makes the largest fall smaller:
    {better: "soft, squared loss", than: "no target, squared loss", score: largest-fall}
  GELU beats ReLU: {better: "soft, GELU", than: soft target, score: average-valid-return}
  GELU beats Tanh: {better: "soft, GELU", than: "soft, Tanh", score: average-valid-return}
