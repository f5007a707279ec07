# A small DINo: first its decoder by auto-decoding, then its ODE.
extends: parts/unrolling
name: dino-quick
data: ns-1e-4-quick
model: {type: dino, code: 100, width: 192}
optimizer: {lr: 1.5e-2}
history: 1
batch_size: 32
steps: 2000
schedule: {end: 0.01}
stages:
  - {loss: mse, share: 0.3, objective: reconstruction, train: decoder}
  - {loss: mse, share: 0.6, train: dynamics}
  - {loss: mse, share: 0.1, train: dynamics, rollout: 4, shorten: true, lr_scale: 0.15}
---
# DINo as in HRE's Table 1.
extends: munet-kf-paper
name: dino-paper
model: {type: dino, factor: 16}
# 60,000 epochs of four batches.
steps: 240000
validate_every: 400
batch_size: 32
seed: 1
optimizer: {lr: 1e-2, weight_decay: 0}
schedule: {end: 1}
stages:
  - {loss: mse, share: 1, objective: reconstruction, train: decoder}
  - {loss: mse, share: 3, patience: 200, train: dynamics, rollout: 16, lr_scale: 0.1}
