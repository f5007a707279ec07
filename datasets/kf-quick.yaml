extends: kf-desk
sources:
  kf:
    start_time: 10
    frames: 80
    grid: [64, 64]
    refine: 2
    train: 40
    validation: 4
    test: 8
