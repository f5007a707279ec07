# HRE and its recipe as published, on Kolmogorov flow: from 512² to 32² and back.
extends: munet-kf-paper
name: hre-kf-paper
model:
  type: hre
  factor: 16
  positions: false
  encoder_factor: 1
  decoder_factor: 1
  latents: 16
  mask_corners: false
  processor:
    widths: [64, 128, 256, 256]
    blocks: 2
    depthwise_kernel: 7
    kernels: [3, 3]
    expansion: 2
    gated: false
    attention: true
  coder:
    width: 16
    blocks: 2
    depthwise_kernel: 7
    kernels: [3, 3]
    expansion: 2
    gated: false
    attention: true
# Six stages of 100 epochs.
steps: 360000
validate_every: 600
batch_size: 64
stages:
  - {loss: mse, patience: 75, freeze: decoder, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 8, horizon: 8, activation_checkpointing: true}
  - {loss: mse, patience: 75, freeze: decoder, rollout: 16, activation_checkpointing: true}
  - {loss: mse, patience: 75, objective: decoding, train: decoder, rollout: 16}
# The decoder stage keeps the activations of 16 fine frames for each sample.
micro_batches: 4
---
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
---
# HRE as published, on incompressible decaying turbulence.
extends: hre-kf-paper
name: hre-id-paper
data: id-paper
steps: 312000
validate_every: 520
---
# HRE as published, on Kolmogorov flow at Re 4000.
extends: hre-kf-paper
name: hre-kfhr-paper
data: kfhr-paper
steps: 180000
validate_every: 300
batch_size: 128
---
# HRE on Kuramoto-Sivashinsky, from the published 2048 points to 32, with the 2D systems' recipe.
extends: hre-cd-paper
name: hre-ks-paper
data: ks-paper
model: {factor: 64}
horizon: 16
steps: 2200000
validate_every: 4400
