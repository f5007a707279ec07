# HRE's Kolmogorov flow at Re 1000.
sources:
  kf:
    equation: incompressible
    coefficients: {viscosity: 1e-3, forcing_amplitude: 1, forcing_wavenumber: 4, drag: 0.1}
    initial: {max_speed: 7}
    start_time: 40
    dt: 0.133
    frames: 300
    grid: [512, 512]
    refine: 4
    train: 128
    validation: 13
    test: 16
