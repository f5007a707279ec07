# The default LNO on the four-PDE mix at 64², in about an hour.
extends: lnop-quick
name: lnop-desk
data: lnop-mix-desk
model: {width: 128, depth: 4, pointwise_width: 32}
steps: 20000
optimizer: {lr: 3e-3}
