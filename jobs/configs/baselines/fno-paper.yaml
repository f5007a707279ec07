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
  differences: false
  residual: false
