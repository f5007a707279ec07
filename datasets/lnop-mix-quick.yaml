# LNOP's four systems at 32², in about a minute on two cores.
extends: lnop-mix-paper
sources:
  ns_vorticity:
    # The paper's 1e-5 rings on a grid this coarse.
    coefficients: {viscosity: 1e-4}
    grid: [32, 32]
    refine: 2
    train: 256
    validation: 16
    test: 32
    per_shard: 32
  shallow_water:
    grid: [32, 32]
    refine: 4
    train: 256
    validation: 16
    test: 32
    per_shard: 32
  burgers:
    grid: [32, 32]
    refine: 4
    train: 256
    validation: 16
    test: 32
    per_shard: 32
  reaction_diffusion:
    grid: [32, 32]
    refine: 2
    train: 256
    validation: 16
    test: 32
    per_shard: 32
