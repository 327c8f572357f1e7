# Does an answer that needs two look-ups need both a memory and pondering? About 50,000 parameters.
base: chain
grid:
  model:
    rnn: {model.layers: [{kind: rnn, hidden: 192}]}
    lstm: {model.layers: [{kind: lstm, hidden: 92}]}
    dnc: {model.layers.0.repeats: 1}
    dnc, 2 repeats: {model.layers.0.repeats: 2}
    dnc, 3 repeats: {model.layers.0.repeats: 3}
    ponder-dnc: {}
tune: {lr: [0.004, 0.008, 0.016]}
seeds: [1, 2, 3]
baseline: dnc
claims:
  PonderDNC beats the DNC: {better: ponder-dnc, than: dnc}
  It is more accurate than 2 repeats: {better: ponder-dnc, than: "dnc, 2 repeats"}
  It is more accurate than 3 repeats: {better: ponder-dnc, than: "dnc, 3 repeats"}
  It takes fewer steps than 3 repeats: {better: ponder-dnc, than: "dnc, 3 repeats", score: ponder-steps}
