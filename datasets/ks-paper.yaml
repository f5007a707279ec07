# HRE's Kuramoto-Sivashinsky data. At t = 80, where the paper starts, the amplitude is still growing.
sources:
  ks:
    equation: kuramoto_sivashinsky
    start_time: 80.25
    dt: 0.25
    frames: 280
    grid: [2048]
    refine: 1
    train: 1000
    validation: 100
    test: 100
