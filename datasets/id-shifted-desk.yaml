extends: id-shifted-paper
sources:
  id_peak_3: &as_id_desk
    coefficients: {limiter: true}
    grid: [128, 128]
    refine: 2
    per_shard: 4
  id_peak_5: *as_id_desk
  id_peak_6: *as_id_desk
