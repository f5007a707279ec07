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
