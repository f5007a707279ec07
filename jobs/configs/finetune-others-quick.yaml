# Fine-tune all but PhCA.
extends: finetune-quick
name: finetune-others-quick
stages:
  - {freeze: phca, share: 0.7}
  - freeze: phca
    share: 0.3
    rollout: 3
    shorten: true
    relative_noise: 0.1
    lr_scale: 0.35
    schedule: {warmup: 0.02}
