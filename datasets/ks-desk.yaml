extends: ks-paper
sources:
  ks:
    # On the attractor.
    start_time: 150
    grid: [1024]
    refine: 1
    train: 1000
    validation: 50
    test: 100
