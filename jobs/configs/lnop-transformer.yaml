# lnop-quick with dense PhCA and a transformer, which is closer to the paper and learns more slowly.
extends: parts/unrolling
name: lnop-transformer-quick
data: lnop-mix-quick
model: {type: lno, width: 64, depth: 3, mlp_ratio: 2, pointwise_width: 16}
steps: 2000
batch_size: 16
optimizer: {lr: 6e-3}
---
# The parent in the transfer benchmark: the transformer, plainly trained for half an hour of a core.
extends: lnop-transformer-quick
name: lnop-trial
data: lnop-mix-trial
augment: none
relative_noise: 0
keep_promises: false
steps: 14000
optimizer: {lr: 4e-3}
schedule: {end: 0.01}
stages:
  - {share: 0.9}
  - {share: 0.1, rollout: 3, shorten: true, lr_scale: 0.15}
---
# The LNOP paper's two-stage variant: an autoencoder, then a propagator that stays in latent space.
extends: lnop-transformer-quick
name: lnop-two-stage-quick
model: {latent_rollout: true, skip: false, residual: false}
schedule: {end: 0.01}
stages:
  - {objective: reconstruction, freeze: propagator}
  - {train: propagator, rollout: 4, shorten: true}
