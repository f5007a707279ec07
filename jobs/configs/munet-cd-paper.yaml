# mUnet as published, on compressible decaying turbulence.
extends: munet-kf-paper
name: munet-cd-paper
data: cd-paper
horizon: 32
steps: 62500
validate_every: 125
