# LNO-S on one system, as in LNOP's Table 1. sources=burgers chooses another.
extends: lnop-s-paper
name: lno-s-paper
sources: ns_vorticity
# 500 epochs of 1100 trajectories.
steps: 137500
---
# LNO-L on one system, as in LNOP's Table 1.
extends: lno-s-paper
name: lno-l-paper
model: {tokens: 256, width: 256, depth: 8}
