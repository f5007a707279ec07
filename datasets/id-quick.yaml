extends: id-desk
sources:
  id:
    frames: 80
    grid: [64, 64]
    refine: 2
    train: 96
    validation: 8
    test: 16
    per_shard: 8
