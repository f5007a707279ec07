# A small FNO on vorticity.
extends: parts/unrolling
name: fno-quick
data: ns-1e-4-quick
model: {type: fno, width: 16, modes: [8, 9], lifting_width: null, projection_width: 32}
optimizer: {lr: 1.5e-2}
---
# FNO as in HRE's Table 1, on Kolmogorov flow at 32².
extends: munet-kf-paper
name: fno-kf-paper
model:
  type: fno
  factor: 16
  width: 128
  modes: [8, 9]
  lifting_width: 256
  projection_width: 256
  mlp_ratio: 0
  padding: 0
  residual: false
---
# FNO with 12 modes, as in LNOP's Table 1.
extends: lno-s-paper
name: fno-paper
model:
  type: fno
  width: 20
  modes: [12, 12]
  lifting_width: null
  projection_width: 128
  mlp_ratio: 0
  padding: 0
  differences: false
  residual: false
