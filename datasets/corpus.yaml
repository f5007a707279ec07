# What builtin:base is pretrained on: random equations, none of whose coefficients a model is told.
# Distances are in cells and times in frames. `length` is the cells in a unit of the equation's own
# distance, and `speed` the time of the equation that passes in a frame.
sources:
  line: &line
    equation: terms_1d
    coefficients: &terms
      length: &length {low: 0.8, high: 6, log: true}
      speed: &speed {low: 0.08, high: 2}
      most_steps: 64
      advection: &advection {low: 0.1, high: 2, signed: true, share: 0.4}
      diffusion: &diffusion {low: 0.01, high: 1, share: 0.7}
      dispersion: &dispersion {low: 0.05, high: 1.5, signed: true, share: 0.4}
      hyperdiffusion: &hyperdiffusion {low: 0.003, high: 0.5, share: 0.3}
      convection: &convection {low: 0.2, high: 2, signed: true, share: 0.7}
      gradient_norm: &gradient_norm {low: 0.1, high: 1, signed: true, share: 0.15}
      u_reaction_u: &reaction {low: 0.05, high: 1, signed: true, share: 0.3}
      u_reaction_uu: &weak {low: 0.03, high: 0.4, signed: true, share: 0.15}
      u_reaction_uuu: &limit {low: -1, high: -0.1, share: 0.3}
    initial: &initial {wavelength: [5, 30], amplitude: [0.3, 1.3], level: [-0.5, 0.5]}
    domain: [[0, 128]]
    grid: [128]
    refine: 2
    start_time: 4
    dt: 1
    frames: 14
    hidden: true
    train: 10000
    validation: 32
    per_shard: 1024
  # Far more points than the solution needs.
  fine_line:
    <<: *line
    coefficients: {<<: *terms, length: {low: 3, high: 16, log: true}}
    domain: [[0, 256]]
    grid: [256]
    refine: 1
    train: 2500
  coarse_line:
    <<: *line
    coefficients: {<<: *terms, length: {low: 0.4, high: 2, log: true}}
    domain: [[0, 32]]
    grid: [32]
    refine: 4
    train: 2500
  shocks:
    <<: *line
    coefficients: &shocks
      length: *length
      speed: {low: 0.06, high: 1.2}
      most_steps: 64
      advection: *advection
      diffusion: {low: 0.02, high: 0.5}
      convection: {low: 0.4, high: 1.5, signed: true}
      u_reaction_u: *weak
    initial: {<<: *initial, wavelength: [10, 60]}
    refine: 4
    start_time: 10
    train: 2000
  # Statistically steady: long waves grow, and short ones are damped.
  chaos:
    <<: *line
    coefficients: &chaos
      length: {low: 1, high: 6, log: true}
      speed: {low: 0.12, high: 2}
      most_steps: 64
      advection: *advection
      diffusion: {low: -1.5, high: -0.6}
      dispersion: {low: 0.03, high: 1, signed: true, share: 0.3}
      hyperdiffusion: {low: 0.6, high: 1.5}
      convection: {low: 0.5, high: 1.5, signed: true}
      u_reaction_u: {low: -0.1, high: 0.1, share: 0.3}
    initial: {kinds: [field], wavelength: [8, 14], amplitude: [0.7, 1.3]}
    refine: 1
    start_time: 24
    frames: 28
    train: 1200
  line_no_flux:
    <<: *line
    coefficients: &walled {<<: *terms, walls: no_flux, dispersion: 0, diffusion: {low: 0.03, high: 1}}
    train: 1500
  line_zero:
    <<: *line
    coefficients: {<<: *walled, walls: zero}
    refine: 3
    train: 1500
  line_pair:
    <<: *line
    coefficients: &pair
      length: *length
      speed: {low: 0.06, high: 1.2}
      most_steps: 64
      u_advection: *advection
      v_advection: *advection
      u_diffusion: *diffusion
      v_diffusion: *diffusion
      u_dispersion: *weak
      v_dispersion: *weak
      u_convection: *reaction
      v_convection: *reaction
      u_reaction_u: &often {low: 0.1, high: 1.5, signed: true, share: 0.6}
      u_reaction_v: *often
      v_reaction_u: *often
      v_reaction_v: *reaction
      u_reaction_uv: *weak
      v_reaction_uv: *weak
      u_reaction_uvv: *reaction
      v_reaction_uuv: *reaction
      u_reaction_uuu: &bound {low: -1, high: -0.1, share: 0.7}
      v_reaction_vvv: *bound
    train: 3000
  line_triple:
    <<: *line
    coefficients:
      <<: *pair
      w_diffusion: *diffusion
      w_advection: *advection
      u_reaction_vw: *reaction
      v_reaction_w: *often
      w_reaction_v: *often
      w_reaction_uv: *reaction
      w_reaction_www: *bound
    domain: [[0, 64]]
    grid: [64]
    train: 800

  plane: &plane
    <<: *line
    equation: terms_2d
    coefficients: &plane_terms
      length: {low: 0.5, high: 1.8, log: true}
      speed: {low: 0.12, high: 1.5}
      most_steps: 24
      advection_x: *advection
      advection_y: *advection
      diffusion: {low: 0.03, high: 1, share: 0.85}
      diffusion_x: {low: 0.03, high: 0.5, share: 0.1}
      dispersion_x: *weak
      dispersion_y: *weak
      hyperdiffusion: *hyperdiffusion
      convection_x: &some {low: 0.2, high: 1.2, signed: true, share: 0.4}
      convection_y: *some
      gradient_norm: *gradient_norm
      u_reaction_u: *often
      u_reaction_uu: *weak
      u_reaction_uuu: *bound
    initial: &plane_initial {<<: *initial, wavelength: [7, 20], amplitude: [0.3, 1]}
    domain: [[0, 32], [0, 32]]
    grid: [32, 32]
    start_time: 2
    train: 1600
    validation: 16
    per_shard: 128
  fine_plane:
    <<: *plane
    coefficients: {<<: *plane_terms, length: {low: 1.5, high: 4, log: true}}
    refine: 1
    train: 800
  plane_chaos:
    <<: *plane
    coefficients:
      length: {low: 1.1, high: 2, log: true}
      speed: {low: 0.2, high: 1.5}
      most_steps: 24
      advection_x: *advection
      diffusion: {low: -1.2, high: -0.6}
      hyperdiffusion: {low: 0.7, high: 1.4}
      convection_x: *some
      gradient_norm: {low: 0.3, high: 1, signed: true, share: 0.7}
      u_reaction_u: {low: -0.2, high: 0}
      u_reaction_uuu: *limit
    initial: {kinds: [field], wavelength: [8, 14], amplitude: [0.5, 1]}
    refine: 1
    start_time: 16
    frames: 20
    train: 500
  plane_zero:
    <<: *plane
    coefficients:
      <<: *plane_terms
      walls: zero
      length: {low: 1.1, high: 2.5, log: true}
      dispersion_x: 0
      dispersion_y: 0
      diffusion: {low: 0.1, high: 1}
    refine: 1
    train: 400
  plane_pair:
    <<: *plane
    coefficients: &plane_pair
      <<: *pair
      length: {low: 0.5, high: 1.8, log: true}
      u_diffusion: {low: 0.05, high: 1}
      v_diffusion: {low: 0.05, high: 1}
      most_steps: 24
    train: 1000
  plane_no_flux:
    <<: *plane
    coefficients:
      <<: *plane_pair
      walls: no_flux
      length: {low: 1.1, high: 2.5, log: true}
      u_dispersion: 0
      v_dispersion: 0
    refine: 1
    train: 300

  vorticity: &flow
    equation: ns_vorticity
    coefficients: {viscosity: 1e-4}
    grid: [32, 32]
    refine: 2
    start_time: 2
    dt: 0.5
    frames: 36
    train: 192
    validation: 4
  eddies:
    <<: *flow
    coefficients: {viscosity: 1e-4, forcing_amplitude: 0}
    initial: {tau: 12, alpha: 2.5}
    start_time: 0
    dt: 0.8
    frames: 24
  velocity:
    <<: *flow
    equation: incompressible
    coefficients: {viscosity: 5e-3}
    initial: {peak_wavenumber: 2, max_speed: 3}
    start_time: 0.5
    dt: 0.12
    frames: 24
  fronts:
    <<: *flow
    equation: burgers
    coefficients: {}
    start_time: 0
    dt: 0.08
    frames: 20
  depth:
    <<: *flow
    equation: shallow_water
    coefficients: {}
    initial: {radius: [0.4, 1.4], depth: 1.6}
    fields: [h]
    start_time: 0
    dt: 0.08
    frames: 30
    train: 32
  gas:
    <<: *flow
    equation: compressible
    coefficients: {}
    initial: {mach: 0.4, highest_mode: 2}
    refine: 1
    start_time: 0.05
    dt: 0.012
    frames: 24
    train: 128
