extends: id-paper
sources:
  id:
    coefficients: {limiter: true}
    grid: [128, 128]
    refine: 2
    train: 128
    validation: 8
    test: 16
    per_shard: 4
