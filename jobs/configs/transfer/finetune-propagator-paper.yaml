# The LNOP paper's Table 4: a two-stage model's propagator for one system.
extends: finetune-paper
name: finetune-propagator-paper
init_from: models:/lnop-two-stage-paper@champion
stages:
  - {train: propagator, rollout: 10}
