# Latent channels, coarsening and encoding resolution of hre-ks-quick, in minutes on two cores.
extends: hre-ks-quick
name: sweep-hre-quick
steps: 300
validate_every: 300
trials: 6
# `auto` is three values around the config's own, whatever the data's grid.
space:
  model.latents: [4, 8, 16]
  model.factor: auto
  model.encoder_factor: auto
