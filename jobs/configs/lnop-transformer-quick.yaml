# lnop-quick with dense PhCA and a transformer, which is closer to the paper and learns more slowly.
extends: lnop-quick
name: lnop-transformer-quick
model: {type: lno, width: 64, depth: 3, mlp_ratio: 2, pointwise_width: 16}
steps: 2000
batch_size: 16
optimizer: {lr: 6e-3}
