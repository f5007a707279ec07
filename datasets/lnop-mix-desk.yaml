# LNOP's four systems at the paper's 64², with fewer trajectories and coarser solves.
extends: lnop-mix-paper
sources:
  ns_vorticity:
    grid: [64, 64]
    refine: 2
    train: 768
    validation: 64
    test: 64
    long: {share: 0.032, frames: 50}
    per_shard: 32
  shallow_water:
    grid: [64, 64]
    refine: 2
    train: 768
    validation: 64
    test: 64
    long: {share: 0.063, frames: 130}
    per_shard: 32
  burgers:
    grid: [64, 64]
    refine: 4
    train: 768
    validation: 64
    test: 64
    long: {share: 0.032, frames: 100}
    per_shard: 32
  reaction_diffusion:
    grid: [64, 64]
    refine: 2
    train: 768
    validation: 64
    test: 64
    long: {share: 0.032, frames: 100}
    per_shard: 32
