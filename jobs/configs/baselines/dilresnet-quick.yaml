# A small DilResNet, trained one step ahead on noisy inputs.
extends: fno-quick
name: dilresnet-quick
model: {type: dilresnet, width: 16, blocks: 1}
steps: 2000
schedule: {end: 0.01}
stages:
  - {loss: mse, noise: 1e-2}
