# HRE and its recipe as published, on Kolmogorov flow: from 512² to 32² and back.
extends: munet-kf-paper
name: hre-kf-paper
model:
  type: hre
  factor: 16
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
