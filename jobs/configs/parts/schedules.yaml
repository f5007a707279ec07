# Minutes on two cores: single steps, then a short unrolled stage.
name: parts/unrolling
augment: known
steps: 3000
batch_size: 8
optimizer: {type: muon, lr: 1e-2}
# Together the stages make one decay.
schedule: {end: 0.35}
stages:
  - {share: 0.7}
  # An unrolled stage teaches the model to read its own predictions, with less noise for accuracy.
  - share: 0.3
    rollout: 3
    shorten: true
    noise_scale: 0.5
    lr_scale: 0.35
    schedule: {warmup: 0.02}
---
# Minutes on two cores: ever longer rollouts from one frame.
name: parts/curriculum
history: 1
steps: 1600
batch_size: 16
relative_noise: 0.4
optimizer: {type: muon, lr: 8e-3}
# Together the stages make one slow decay.
schedule: {warmup: 0.03, start: 0.2, end: 0.8}
# Latents drift beyond the steps that they were trained for, so each stage validates over its own.
stages:
  - {loss: mse, share: 1.5, rollout: 1, horizon: 1}
  - {loss: mse, share: 2, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, share: 2.5, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, share: 2.5, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, share: 1.5, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
---
# The same for planes.
extends: parts/curriculum
name: parts/curriculum-2d
steps: 2200
batch_size: 4
optimizer: {lr: 6e-3}
---
# The same for an hour on a workstation.
extends: parts/curriculum
name: parts/curriculum-desk
horizon: 32
steps: 10000
batch_size: 8
optimizer: {lr: 4e-3}
