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
