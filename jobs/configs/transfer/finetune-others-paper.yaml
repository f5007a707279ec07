# The LNOP paper's Table 4: fine-tune all but PhCA.
extends: finetune-paper
name: finetune-others-paper
stages:
  - {freeze: phca, windows: 10}
