# Fine-tune PhCA alone.
extends: finetune-quick
name: finetune-phca-quick
stages:
  - {train: phca, share: 0.9}
  - {train: phca, share: 0.1, rollout: 3, shorten: true, lr_scale: 0.15}
