# 512 points hold all of the solution; 32 are about one for each of its waves.
extends: ks-desk
sources:
  ks:
    frames: 128
    grid: [512]
    refine: 1
    train: 512
    validation: 32
    test: 64
    per_shard: 64
