# Does pondering beat a fixed number of steps, with the same cell?
base: parity
grid:
  model:
    no pondering: {model.layers.0.repeats: 1}
    2 repeats: {model.layers.0.repeats: 2}
    4 repeats: {model.layers.0.repeats: 4}
    pondering: {}
tune: {lr: [0.01, 0.02]}
seeds: [1, 2, 3]
claims:
  Pondering beats one step: {better: pondering, than: no pondering}
  It is more accurate than 4 repeats: {better: pondering, than: 4 repeats}
  It takes fewer steps than 4 repeats: {better: pondering, than: 4 repeats, score: ponder-steps}
