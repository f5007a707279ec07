# HRE as published, on incompressible decaying turbulence.
extends: hre-kf-paper
name: hre-id-paper
data: id-paper
steps: 312000
validate_every: 520
