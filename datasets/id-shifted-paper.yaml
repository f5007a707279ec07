# Test sets for a model trained on id-paper, whose initial spectrum peaks at wavenumber 4.
# As in the paper, the burn-in is inversely proportional to the peak.
sources:
  id_peak_3:
    equation: incompressible
    coefficients: {viscosity: 1e-3}
    initial: {peak_wavenumber: 3, max_speed: 4.2}
    start_time: 6
    dt: 0.123
    frames: 166
    grid: [512, 512]
    refine: 4
    test: 16
  id_peak_5:
    equation: incompressible
    coefficients: {viscosity: 1e-3}
    initial: {peak_wavenumber: 5, max_speed: 4.2}
    start_time: 3.6
    dt: 0.123
    frames: 166
    grid: [512, 512]
    refine: 4
    test: 16
  id_peak_6:
    equation: incompressible
    coefficients: {viscosity: 1e-3}
    initial: {peak_wavenumber: 6, max_speed: 4.2}
    start_time: 3
    dt: 0.123
    frames: 166
    grid: [512, 512]
    refine: 4
    test: 16
