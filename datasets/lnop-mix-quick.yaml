# LNOP's four systems at 32², in a few minutes on two cores. Some train trajectories run on, until
# the flow is fully grown, the wave has left, the shocks have decayed and the pattern stands.
extends: lnop-mix-paper
sources:
  ns_vorticity:
    # The paper's 1e-5 rings on a grid this coarse.
    coefficients: {viscosity: 1e-4}
    grid: [32, 32]
    refine: 2
    train: 256
    validation: 64
    test: 32
    long: {share: 0.032, frames: 50}
    per_shard: 32
  shallow_water:
    grid: [32, 32]
    refine: 4
    train: 256
    validation: 64
    test: 32
    long: {share: 0.063, frames: 130}
    per_shard: 32
  burgers:
    grid: [32, 32]
    refine: 4
    train: 256
    validation: 64
    test: 32
    long: {share: 0.032, frames: 100}
    per_shard: 32
  reaction_diffusion:
    grid: [32, 32]
    refine: 2
    train: 256
    validation: 64
    test: 32
    long: {share: 0.032, frames: 100}
    per_shard: 32
