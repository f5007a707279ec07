# HRE as published, on compressible decaying turbulence, where it has no decoder.
extends: hre-kf-paper
name: hre-cd-paper
data: cd-paper
model: {decoder_factor: null}
horizon: 32
steps: 125000
validate_every: 250
micro_batches: 1
stages:
  - {loss: mse, patience: 75, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, rollout: 8, horizon: 8, activation_checkpointing: true}
  - {loss: mse, patience: 75, rollout: 16, activation_checkpointing: true}
