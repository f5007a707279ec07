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
