# Transolver with 32 slices, as in LNOP's Table 1.
extends: lno-s-paper
name: transolver-paper
model: {type: transolver, differences: false, residual: false}
