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
