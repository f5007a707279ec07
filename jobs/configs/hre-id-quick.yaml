# A small HRE on incompressible decaying turbulence, stepped at 16² and encoded from 64².
extends: hre-ks-quick
name: hre-id-quick
data: id-quick
steps: 2200
batch_size: 4
optimizer: {lr: 6e-3}
