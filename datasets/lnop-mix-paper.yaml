# The four systems that LNOP pretrains on. The paper has no validation split: ours is extra.
sources:
  ns_vorticity:
    equation: ns_vorticity
    coefficients: {viscosity: 1e-5}
    grid: [64, 64]
    refine: 4
    start_time: 1
    dt: 1
    frames: 20
    scored_from: 10
    train: 1100
    validation: 50
    test: 100
    per_shard: 128
  shallow_water:
    equation: shallow_water
    fields: [h]
    grid: [64, 64]
    refine: 2
    start_time: 0.05
    dt: 0.05
    frames: 20
    scored_from: 10
    train: 900
    validation: 50
    test: 100
    per_shard: 128
  burgers:
    equation: burgers
    grid: [64, 64]
    refine: 4
    start_time: 0.05
    dt: 0.05
    frames: 20
    scored_from: 10
    train: 1100
    validation: 50
    test: 100
    per_shard: 128
  reaction_diffusion:
    equation: reaction_diffusion
    grid: [64, 64]
    refine: 2
    start_time: 0.5
    dt: 0.5
    frames: 20
    scored_from: 10
    train: 1100
    validation: 50
    test: 100
    per_shard: 128
