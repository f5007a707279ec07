# A small FNO with lnop-quick's recipe, on vorticity.
extends: lnop-quick
name: fno-quick
data: ns-1e-4-quick
model: {type: fno, width: 16, modes: [8, 9], lifting_width: null, projection_width: 32}
optimizer: {lr: 1.5e-2}
