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
