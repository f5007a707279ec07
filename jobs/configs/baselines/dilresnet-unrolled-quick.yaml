# dilresnet-quick with ever longer rollouts in the place of noise.
extends: dilresnet-quick
name: dilresnet-unrolled-quick
steps: 1000
schedule: {warmup: 0.03, start: 0.2, end: 0.8}
stages:
  - {loss: mse, share: 6}
  - {loss: mse, share: 2.5, rollout: 2, shorten: true, lr_scale: 0.6}
  - {loss: mse, share: 1.5, rollout: 4, shorten: true, lr_scale: 0.3, schedule: {}}
