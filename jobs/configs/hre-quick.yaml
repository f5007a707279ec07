# hre-ks-quick with a last stage that trains a decoder, so that it predicts on the stored grid.
extends: hre-ks-quick
name: hre-quick
model: {decoder_factor: 1}
steps: 1920
stages:
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 1, horizon: 1}
  - {loss: mse, freeze: decoder, share: 2, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
  - {loss: mse, train: decoder, share: 2, rollout: 8, shorten: true, objective: decoding, schedule: {}}
