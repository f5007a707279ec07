# A small FactFormer. It takes two latent steps, and ends with pushforward over two more.
extends: parts/unrolling
name: factformer-quick
data: ns-1e-4-quick
model:
  {type: factformer, width: 24, depth: 2, heads: 2, head_width: 16, kernel_width: 16, latent_steps: 2}
optimizer: {lr: 1.5e-2}
steps: 1500
stages:
  - {share: 0.8, rollout: 2, shorten: true}
  - {share: 0.2, rollout: 2, pushforward: 2, shorten: true, lr_scale: 0.35, schedule: {warmup: 0.02}}
---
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
