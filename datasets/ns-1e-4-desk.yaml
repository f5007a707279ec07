extends: ns-1e-4-paper
sources:
  ns_1e-4:
    grid: [64, 64]
    refine: 2
    train: 768
    validation: 32
    test: 64
    per_shard: 32
