# A small HRE on Kuramoto-Sivashinsky at 32 coarse points, in minutes on two cores. It has no
# decoder, so that it predicts on the same grid as munet-ks-quick. With --data it fits itself to
# that data's dimension, grid and length.
name: hre-ks-quick
data: ks-quick
model: {type: hre}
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
