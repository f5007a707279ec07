# The LNOP paper's Tables 1 and 4: 500 epochs on one system of the mix. `sources` chooses it.
extends: lnop-s-paper
name: finetune-paper
init_from: models:/lnop-s-paper@champion
weights: {ns_vorticity: 1, shallow_water: 0, burgers: 0, reaction_diffusion: 0}
steps: 137500
---
# The LNOP paper's Table 4: fine-tune all but PhCA.
extends: finetune-paper
name: finetune-others-paper
stages:
  - {freeze: phca, windows: 10}
---
# The LNOP paper's Table 4: fine-tune PhCA alone.
extends: finetune-paper
name: finetune-phca-paper
stages:
  - {train: phca, windows: 10}
---
# The LNOP paper's Table 4: a two-stage model's propagator for one system.
extends: finetune-paper
name: finetune-propagator-paper
init_from: models:/lnop-two-stage-paper@champion
stages:
  - {train: propagator, rollout: 10}
