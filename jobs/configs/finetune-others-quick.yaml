# Fine-tune all but PhCA.
extends: finetune-quick
name: finetune-others-quick
stages:
  - {freeze: phca, share: 0.9}
  - {freeze: phca, share: 0.1, rollout: 3, shorten: true, lr_scale: 0.15}
