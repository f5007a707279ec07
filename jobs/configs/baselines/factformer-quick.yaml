# A small FactFormer. It takes two latent steps, and ends with pushforward over two more.
extends: fno-quick
name: factformer-quick
model:
  {type: factformer, width: 24, depth: 2, heads: 2, head_width: 16, kernel_width: 16, latent_steps: 2}
steps: 1500
stages:
  - {share: 0.8, rollout: 2, shorten: true}
  - {share: 0.2, rollout: 2, pushforward: 2, shorten: true, lr_scale: 0.35, schedule: {warmup: 0.02}}
