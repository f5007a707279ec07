# mUnet as published, on incompressible decaying turbulence.
extends: munet-kf-paper
name: munet-id-paper
data: id-paper
steps: 130000
validate_every: 260
