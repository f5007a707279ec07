# A small Transolver.
extends: parts/unrolling
name: transolver-quick
data: ns-1e-4-quick
model: {type: transolver, width: 32, depth: 2, heads: 2, slices: 16, mlp_ratio: 1}
steps: 2000
optimizer: {lr: 2.5e-2}
---
# Transolver with 32 slices, as in LNOP's Table 1.
extends: lno-s-paper
name: transolver-paper
model: {type: transolver, differences: false, residual: false}
