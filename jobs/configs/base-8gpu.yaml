# `base` for 8 GPUs: twice as wide and deep, on thirty times the data.
extends: base
name: base-8gpu
data: corpus-large
model: {width: 128, depth: 6, pointwise_width: 48}
steps: 200000
batch_size: 1024
workers: 8
device: cuda
optimizer: {lr: 2e-3}
checkpoint_every: 2000
cache_mb: 8192
