# The LNOP paper's Table 3: 500 epochs at a viscosity of 1e-3. init_from=null trains from scratch.
extends: lnop-s-paper
name: transfer-1e-3-100-paper
init_from: models:/lnop-s-paper@champion
data: ns-1e-3-paper
weights: null
horizon: 15
steps: 125000
stages:
  - {windows: 15}
---
# The LNOP paper's Table 2: 500 epochs at a viscosity of 1e-4. init_from=null trains from scratch.
extends: lnop-s-paper
name: transfer-1e-4-100-paper
init_from: models:/lnop-s-paper@champion
data: ns-1e-4-paper
weights: null
horizon: 15
steps: 125000
stages:
  - {windows: 15}
---
# 500 epochs of 10% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-10-paper
data_fraction: 0.1
steps: 12500
---
# 500 epochs of 30% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-30-paper
data_fraction: 0.3
steps: 37500
---
# 500 epochs of 50% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-50-paper
data_fraction: 0.5
steps: 62500
---
# 500 epochs of 80% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-80-paper
data_fraction: 0.8
steps: 100000
---
# 500 epochs of 10% of the trajectories.
extends: transfer-1e-4-100-paper
name: transfer-1e-4-10-paper
data_fraction: 0.1
steps: 12500
---
# 500 epochs of 30% of the trajectories.
extends: transfer-1e-4-100-paper
name: transfer-1e-4-30-paper
data_fraction: 0.3
steps: 37500
---
# 500 epochs of 50% of the trajectories.
extends: transfer-1e-4-100-paper
name: transfer-1e-4-50-paper
data_fraction: 0.5
steps: 62500
---
# 500 epochs of 80% of the trajectories.
extends: transfer-1e-4-100-paper
name: transfer-1e-4-80-paper
data_fraction: 0.8
steps: 100000
