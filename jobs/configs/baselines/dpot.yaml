# A small DPOT, trained one step ahead on noisy inputs.
extends: parts/unrolling
name: dpot-quick
data: ns-1e-4-quick
model: {type: dpot, width: 64, depth: 3, heads: 4, patch: 4, pointwise_width: 16}
optimizer: {lr: 1.5e-2}
schedule: {end: 0.01}
stages:
  - {noise: 5e-3}
---
# DPOT-S as in HRE's Table 1, but from scratch.
extends: munet-kf-paper
name: dpot-paper
model: {type: dpot, factor: 16, differences: false, residual: false}
history: 10
# 960,000 samples.
steps: 30000
validate_every: 600
batch_size: 32
optimizer: {lr: 1e-3, betas: [0.9, 0.9], weight_decay: 1e-6}
schedule: {warmup: 0.2, start: 1e-4, end: 1e-4}
stages:
  - {noise: 5e-4}
