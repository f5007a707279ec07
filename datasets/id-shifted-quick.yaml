extends: id-shifted-desk
sources:
  id_peak_3: &as_id_quick
    grid: [64, 64]
    frames: 80
  id_peak_5: *as_id_quick
  id_peak_6: *as_id_quick
