# Fit the propagator of a two-stage model to one system, with its autoencoder frozen.
extends: finetune-quick
name: finetune-propagator-quick
init_from: models:/lnop-two-stage-quick@champion
optimizer: {lr: 6e-3}
schedule: {end: 0.01}
stages:
  - {train: propagator, rollout: 4, shorten: true}
