# The corpus at thirty times the size, for `base-8gpu`.
extends: corpus
sources:
  line: {train: 300000, per_shard: 2048}
  fine_line: {train: 75000, per_shard: 2048}
  coarse_line: {train: 75000, per_shard: 2048}
  shocks: {train: 60000, per_shard: 2048}
  chaos: {train: 36000, per_shard: 2048}
  line_no_flux: {train: 45000, per_shard: 2048}
  line_zero: {train: 45000, per_shard: 2048}
  line_pair: {train: 90000, per_shard: 2048}
  line_triple: {train: 24000, per_shard: 2048}
  plane: {train: 48000, per_shard: 2048}
  fine_plane: {train: 24000, per_shard: 2048}
  plane_chaos: {train: 15000, per_shard: 2048}
  plane_zero: {train: 12000, per_shard: 2048}
  plane_pair: {train: 30000, per_shard: 2048}
  plane_no_flux: {train: 9000, per_shard: 2048}
  vorticity: {train: 5760, per_shard: 2048}
  eddies: {train: 5760, per_shard: 2048}
  velocity: {train: 5760, per_shard: 2048}
  fronts: {train: 5760, per_shard: 2048}
  depth: {train: 960, per_shard: 2048}
  gas: {train: 3840, per_shard: 2048}
