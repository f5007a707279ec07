# The two-stage variant of LNOP-S, with 500 epochs for each stage.
extends: lnop-s-paper
name: lnop-two-stage-paper
model: {latent_rollout: true}
steps: 1050000
stages:
  - {objective: reconstruction, freeze: propagator, windows: 10}
  - {train: propagator, rollout: 10}
