# A small DINo: first its decoder by auto-decoding, then its ODE.
extends: fno-quick
name: dino-quick
model: {type: dino, code: 100, width: 192}
history: 1
batch_size: 32
steps: 2000
schedule: {end: 0.01}
stages:
  - {loss: mse, share: 0.3, objective: reconstruction, train: decoder}
  - {loss: mse, share: 0.6, train: dynamics}
  - {loss: mse, share: 0.1, train: dynamics, rollout: 4, shorten: true, lr_scale: 0.15}
