# FactFormer as in HRE's Table 1. Each stage pushes forward by one more pass of four steps.
extends: munet-kf-paper
name: factformer-paper
model: {type: factformer, factor: 16, residual: false}
# 50 epochs.
steps: 60000
validate_every: 1200
batch_size: 32
seed: 1234
optimizer: {lr: 5e-4, weight_decay: 1e-4}
schedule: {warmup: 0.3, start: 1e-4, end: 1e-4}
stages:
  - {rollout: 4}
  - {rollout: 4, pushforward: 4}
  - {rollout: 4, pushforward: 8}
  - {rollout: 4, pushforward: 12}
