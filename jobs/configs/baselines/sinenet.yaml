# A small SineNet of two waves.
extends: parts/unrolling
name: sinenet-quick
data: ns-1e-4-quick
model: {type: sinenet, width: 12, waves: 2, levels: 3, growth: 1.5}
optimizer: {lr: 1.5e-2}
steps: 2000
---
# SineNet-8, which HRE compares with in its appendix.
extends: munet-kf-paper
name: sinenet-paper
model: {type: sinenet, factor: 16, residual: false}
# 50 epochs.
steps: 60000
validate_every: 1200
batch_size: 32
optimizer: {lr: 2e-4, weight_decay: 1e-5}
schedule: {warmup: 0.1, start: 0, end: 5e-4}
stages:
  - {loss: relative_l2}
