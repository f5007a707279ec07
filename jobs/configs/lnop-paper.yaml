# LNOP-S and its recipe, as published.
name: lnop-s-paper
data: lnop-mix-paper
# In proportion to the trajectories, as an epoch over the pooled data is.
weights: {ns_vorticity: 11, shallow_water: 9, burgers: 11, reaction_diffusion: 11}
model:
  type: lno
  tokens: 64
  width: 128
  depth: 4
  heads: 8
  mlp_ratio: 2
  pointwise_width: null
  pointwise_layers: 2
  score_heads: 1
  local: false
  attention_bias: false
  differences: false
  derivatives: false
  skip: false
  residual: false
  gated: false
  source_embedding: false
history: 10
horizon: 10
# 500 epochs of 4200 trajectories, four at a time, each as ten teacher-forced windows.
steps: 525000
batch_size: 4
relative_noise: 0
keep_promises: false
free_steps: 0
stages:
  - {windows: 10}
optimizer: {type: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 5e-5, clip: 0}
schedule: {shape: cosine, warmup: 0.2, start: 1e-4, end: 1e-8}
---
# LNOP-L and its recipe, as published.
extends: lnop-s-paper
name: lnop-l-paper
model: {tokens: 256, width: 256, depth: 8}
---
# The two-stage variant of LNOP-S, with 500 epochs for each stage.
extends: lnop-s-paper
name: lnop-two-stage-paper
model: {latent_rollout: true}
steps: 1050000
stages:
  - {objective: reconstruction, freeze: propagator, windows: 10}
  - {train: propagator, rollout: 10}
