# LNO-S on one system, as in LNOP's Table 1. sources=burgers chooses another.
extends: lnop-s-paper
name: lno-s-paper
sources: ns_vorticity
# 500 epochs of 1100 trajectories.
steps: 137500
