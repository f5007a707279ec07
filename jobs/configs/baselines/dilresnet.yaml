# A small DilResNet, trained one step ahead on noisy inputs.
extends: parts/unrolling
name: dilresnet-quick
data: ns-1e-4-quick
model: {type: dilresnet, width: 16, blocks: 1}
optimizer: {lr: 1.5e-2}
steps: 2000
schedule: {end: 0.01}
stages:
  - {loss: mse, noise: 1e-2}
---
# DilResNet with the unrolled curriculum, as in HRE's Table 1.
extends: munet-kf-paper
name: dilresnet-unrolled-paper
model: {type: dilresnet, factor: 16}
---
# dilresnet-quick with ever longer rollouts in the place of noise.
extends: dilresnet-quick
name: dilresnet-unrolled-quick
steps: 1000
schedule: {warmup: 0.03, start: 0.2, end: 0.8}
stages:
  - {loss: mse, share: 6}
  - {loss: mse, share: 2.5, rollout: 2, shorten: true, lr_scale: 0.6}
  - {loss: mse, share: 1.5, rollout: 4, shorten: true, lr_scale: 0.3, schedule: {}}
---
# DilResNet trained on noisy inputs for 500 epochs, as in HRE's Table 1.
extends: dilresnet-unrolled-paper
name: dilresnet-paper
stages:
  - {loss: mse, patience: 75, noise: 1e-4}
