# HRE's Kolmogorov flow at Re 4000. An exact rescaling of kf has forcing_wavenumber 2 and drag 0.05.
sources:
  kfhr:
    equation: incompressible
    coefficients: {viscosity: 5e-4, forcing_amplitude: 0.5, forcing_wavenumber: 4, drag: 0.1}
    initial: {max_speed: 7}
    domain: [[0, 12.566370614359172], [0, 12.566370614359172]]
    start_time: 40
    dt: 0.133
    frames: 300
    grid: [512, 512]
    refine: 8
    train: 128
    validation: 13
    test: 16
