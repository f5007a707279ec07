# Vorticity at a viscosity that LNOP does not pretrain on.
sources:
  ns_1e-3:
    equation: ns_vorticity
    coefficients: {viscosity: 1e-3}
    start_time: 1
    dt: 1
    frames: 25
    scored_from: 10
    grid: [64, 64]
    refine: 4
    train: 1000
    validation: 50
    test: 100
    per_shard: 128
