# On this grid the eddies fade sooner, so the frames start earlier.
extends: cd-paper
sources:
  cd:
    start_time: 0.25
    frames: 40
    grid: [64, 64]
    refine: 1
    train: 96
    validation: 8
    test: 16
