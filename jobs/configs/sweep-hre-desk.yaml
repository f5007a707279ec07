# How coarse decaying turbulence can be stepped, sized for an hour on a workstation.
extends: hre-id-desk
name: sweep-hre-desk
steps: 2000
trials: 12
space:
  model.latents: [4, 8, 16]
  model.factor: [4, 8, 16]
  model.encoder_factor: [1, 2, 4]
