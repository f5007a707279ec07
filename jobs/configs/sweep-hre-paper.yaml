# The paper's study of n and r on decaying turbulence, with r' as well. Each trial takes 8 GPUs.
extends: hre-id-paper
name: sweep-hre-paper
workers: 8
trials: 12
space:
  model.latents: [4, 16]
  model.factor: [8, 16]
  model.encoder_factor: [1, 2, 4]
