extends: ns-1e-3-paper
sources:
  ns_1e-3:
    grid: [32, 32]
    refine: 2
    train: 256
    validation: 16
    test: 32
    per_shard: 32
