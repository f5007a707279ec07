# HRE on decaying turbulence, from 128² to 32², sized for an hour on a workstation.
extends: parts/curriculum-desk
name: hre-id-desk
data: id-desk
model: {type: hre, factor: 4, processor: {widths: [32, 64, 96]}}
---
# The network and recipe of hre-id-desk, on cd-desk.
extends: hre-id-desk
name: hre-cd-desk
data: cd-desk
---
# The network and recipe of hre-id-desk, on kf-desk.
extends: hre-id-desk
name: hre-kf-desk
data: kf-desk
---
# The network and recipe of hre-id-desk, on kfhr-desk.
extends: hre-id-desk
name: hre-kfhr-desk
data: kfhr-desk
---
# A wider HRE on Kuramoto-Sivashinsky at 32 coarse points, sized for an hour on a workstation.
extends: hre-ks-quick
name: hre-ks-desk
data: ks-desk
model: {factor: 32, processor: {widths: [64, 96, 128]}}
horizon: 64
steps: 30000
optimizer: {lr: 3e-3}
