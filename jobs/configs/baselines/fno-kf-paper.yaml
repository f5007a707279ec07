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
  residual: false
