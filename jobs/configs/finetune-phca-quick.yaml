# Fine-tune PhCA alone.
extends: finetune-quick
name: finetune-phca-quick
stages:
  - {train: phca, share: 0.7}
  - train: phca
    share: 0.3
    rollout: 3
    shorten: true
    relative_noise: 0.1
    lr_scale: 0.35
    schedule: {warmup: 0.02}
