# A small DPOT, trained one step ahead on noisy inputs.
extends: fno-quick
name: dpot-quick
model: {type: dpot, width: 64, depth: 3, heads: 4, patch: 4, pointwise_width: 16}
schedule: {end: 0.01}
stages:
  - {noise: 5e-3}
