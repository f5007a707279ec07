# munet-id-quick, and then a network that takes its coarse frames back to the stored grid.
extends: parts/curriculum-2d
name: sr-quick
data: id-quick
model: {type: hre, latents: 0, constraint: none, decoder_factor: 1}
steps: 2640
stages:
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 1, horizon: 1}
  - {loss: mse, freeze: decoder, share: 2, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
  - {loss: mse, train: decoder, share: 2, objective: super_resolution, schedule: {}}
---
# mUnet at 32², and then HRE's super-resolution network back to 512².
extends: hre-kf-paper
name: sr-paper
model: {latents: 0, constraint: none}
stages:
  - {loss: mse, patience: 75, freeze: decoder, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 8, horizon: 8, activation_checkpointing: true}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 16, activation_checkpointing: true}
  - {loss: mse, patience: 75, objective: super_resolution, train: decoder}
