# The LNOP paper's Table 4: fine-tune PhCA alone.
extends: finetune-paper
name: finetune-phca-paper
stages:
  - {train: phca, windows: 10}
