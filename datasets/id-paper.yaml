# HRE's incompressible decaying turbulence.
sources:
  id:
    equation: incompressible
    coefficients: {viscosity: 1e-3}
    initial: {peak_wavenumber: 4, max_speed: 4.2}
    start_time: 4.5
    dt: 0.123
    frames: 166
    grid: [512, 512]
    refine: 4
    train: 200
    validation: 20
    test: 16
