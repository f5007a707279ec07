extends: cd-paper
sources:
  cd:
    grid: [128, 128]
    refine: 1
    train: 128
    validation: 8
    test: 16
