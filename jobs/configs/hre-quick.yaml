# A small HRE on incompressible decaying turbulence, stepped at 16² and encoded from 64².
extends: parts/curriculum-2d
name: hre-id-quick
data: id-quick
model: {type: hre}
---
# A small HRE on Kuramoto-Sivashinsky at 32 coarse points, in minutes on two cores. It has no
# decoder, so that it predicts on the same grid as munet-ks-quick. With --data it fits itself to
# that data's dimension, grid and length.
extends: parts/curriculum
name: hre-ks-quick
data: ks-quick
model: {type: hre}
---
# The network and recipe of hre-id-quick, on compressible decaying turbulence.
extends: hre-id-quick
name: hre-cd-quick
data: cd-quick
---
# The network and recipe of hre-id-quick, on Kolmogorov flow.
extends: hre-id-quick
name: hre-kf-quick
data: kf-quick
---
# The network and recipe of hre-id-quick, on Kolmogorov flow at Re 4000.
extends: hre-id-quick
name: hre-kfhr-quick
data: kfhr-quick
---
# hre-ks-quick with a last stage that trains a decoder, so that it predicts on the stored grid.
extends: hre-ks-quick
name: hre-quick
model: {decoder_factor: 1}
steps: 1920
stages:
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 1, horizon: 1}
  - {loss: mse, freeze: decoder, share: 2, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
  - {loss: mse, train: decoder, share: 2, rollout: 8, shorten: true, objective: decoding, schedule: {}}
