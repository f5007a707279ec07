# The LNOP paper's two-stage variant: an autoencoder, then a propagator that stays in latent space.
extends: lnop-transformer-quick
name: lnop-two-stage-quick
model: {latent_rollout: true, skip: false, residual: false}
schedule: {end: 0.01}
stages:
  - {objective: reconstruction, freeze: propagator}
  - {train: propagator, rollout: 4, shorten: true}
