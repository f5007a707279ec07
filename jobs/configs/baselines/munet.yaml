# The baseline of hre-cd-desk: the same processor, steps and data.
extends: [parts/desk-munet, parts/curriculum-desk]
name: munet-cd-desk
data: cd-desk
---
# The baseline of hre-cd-quick: the same processor, steps and data.
extends: parts/curriculum-2d
name: munet-cd-quick
data: cd-quick
model: {type: munet}
---
# The baseline of hre-id-desk: the same processor, steps and data.
extends: [parts/desk-munet, parts/curriculum-desk]
name: munet-id-desk
data: id-desk
---
# The baseline of hre-id-quick: the same processor, steps and data.
extends: parts/curriculum-2d
name: munet-id-quick
data: id-quick
model: {type: munet}
---
# The baseline of hre-kf-desk: the same processor, steps and data.
extends: [parts/desk-munet, parts/curriculum-desk]
name: munet-kf-desk
data: kf-desk
---
# mUnet and its recipe as published, on Kolmogorov flow at 32².
name: munet-kf-paper
data: kf-paper
model:
  type: munet
  factor: 16
  positions: false
  processor:
    widths: [64, 128, 256, 256]
    blocks: 2
    depthwise_kernel: 7
    kernels: [3, 3]
    expansion: 2
    gated: false
    attention: true
history: 1
horizon: 64
# Five stages of 100 epochs, with a validation after each epoch.
steps: 150000
validate_every: 300
batch_size: 128
seed: 42
relative_noise: 0
consistency: 0
keep_promises: false
free_steps: 0
optimizer: {type: adamw, lr: 1e-4, betas: [0.9, 0.999], weight_decay: 0.01, clip: 0}
schedule: {shape: cosine, warmup: 0, end: 0.01}
stages:
  - {loss: mse, patience: 75, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, rollout: 8, horizon: 8, activation_checkpointing: true}
  - {loss: mse, patience: 75, rollout: 16, activation_checkpointing: true}
---
# The baseline of hre-kf-quick: the same processor, steps and data.
extends: parts/curriculum-2d
name: munet-kf-quick
data: kf-quick
model: {type: munet}
---
# The baseline of hre-kfhr-desk: the same processor, steps and data.
extends: [parts/desk-munet, parts/curriculum-desk]
name: munet-kfhr-desk
data: kfhr-desk
---
# The baseline of hre-kfhr-quick: the same processor, steps and data.
extends: parts/curriculum-2d
name: munet-kfhr-quick
data: kfhr-quick
model: {type: munet}
---
# The baseline of hre-ks-desk: the same processor, steps and data.
extends: parts/curriculum
name: munet-ks-desk
data: ks-desk
model: {type: munet, factor: 32, processor: {widths: [64, 96, 128]}}
horizon: 64
steps: 30000
optimizer: {lr: 3e-3}
---
# The baseline of hre-ks-quick: the same processor, steps and data.
extends: parts/curriculum
name: munet-ks-quick
data: ks-quick
model: {type: munet}
---
# mUnet as published, on compressible decaying turbulence.
extends: munet-kf-paper
name: munet-cd-paper
data: cd-paper
horizon: 32
steps: 62500
validate_every: 125
---
# mUnet as published, on incompressible decaying turbulence.
extends: munet-kf-paper
name: munet-id-paper
data: id-paper
steps: 130000
validate_every: 260
---
# mUnet as published, on Kolmogorov flow at Re 4000.
extends: munet-kf-paper
name: munet-kfhr-paper
data: kfhr-paper
---
# mUnet on Kuramoto-Sivashinsky at the published 32 points, with the recipe of the 2D systems.
extends: munet-kf-paper
name: munet-ks-paper
data: ks-paper
model: {factor: 64}
horizon: 16
steps: 1100000
validate_every: 2200
