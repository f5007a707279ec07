extends: kf-paper
sources:
  kf:
    coefficients: {limiter: true}
    start_time: 20
    frames: 150
    grid: [128, 128]
    refine: 2
    train: 64
    validation: 8
    test: 8
    per_shard: 4
