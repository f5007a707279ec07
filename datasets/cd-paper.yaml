# HRE's compressible decaying turbulence, after its burn-in. Viscosities of 1e-8 are left out.
sources:
  cd:
    equation: compressible
    initial: {mach: 0.4}
    start_time: 1.05
    dt: 0.05
    frames: 80
    grid: [512, 512]
    refine: 1
    train: 200
    validation: 20
    test: 20
    per_shard: 8
