# 512 cells hold all of the solution, and 32 have about one for each of its waves.
extends: ks-desk
sources:
  ks:
    frames: 128
    grid: [512]
    refine: 2
    train: 512
    validation: 32
    test: 64
    per_shard: 64
