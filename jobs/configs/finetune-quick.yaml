# Fine-tune all of lnop-quick's best model on a viscosity that it has not seen, in about a minute.
# --init-from and --data name another model and other data.
extends: lnop-quick
name: finetune-quick
init_from: models:/lnop-quick@champion
data: ns-1e-3-quick
steps: 500
---
# Fine-tune all but PhCA.
extends: finetune-quick
name: finetune-others-quick
stages:
  - {freeze: phca, share: 0.7}
  - freeze: phca
    share: 0.3
    rollout: 3
    shorten: true
    noise_scale: 0.5
    lr_scale: 0.35
    schedule: {warmup: 0.02}
---
# Fine-tune PhCA alone.
extends: finetune-quick
name: finetune-phca-quick
stages:
  - {train: phca, share: 0.7}
  - train: phca
    share: 0.3
    rollout: 3
    shorten: true
    noise_scale: 0.5
    lr_scale: 0.35
    schedule: {warmup: 0.02}
---
# Fit the propagator of a two-stage model to one system, with its autoencoder frozen.
extends: finetune-quick
name: finetune-propagator-quick
init_from: models:/lnop-two-stage-quick@champion
optimizer: {lr: 6e-3}
schedule: {end: 0.01}
stages:
  - {train: propagator, rollout: 4, shorten: true}
