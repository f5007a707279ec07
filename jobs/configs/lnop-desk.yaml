# A wider lattice on the four-PDE mix at 64², in about an hour.
extends: lnop-quick
name: lnop-desk
data: lnop-mix-desk
model: {width: 128, depth: 4, pointwise_width: 16}
steps: 8000
batch_size: 16
optimizer: {lr: 8e-3}
