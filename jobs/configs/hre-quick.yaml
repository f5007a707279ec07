# hre-ks-quick with a last stage that trains a decoder, so that it predicts on the stored grid.
extends: hre-ks-quick
name: hre-quick
model: {decoder_factor: 1}
steps: 2400
stages:
  - {loss: mse, freeze: decoder, share: 2, rollout: 1}
  - {loss: mse, freeze: decoder, share: 3, rollout: 2, shorten: true, lr_scale: 0.8}
  - {loss: mse, freeze: decoder, share: 2.5, rollout: 4, shorten: true, lr_scale: 0.55}
  - {loss: mse, freeze: decoder, share: 1.5, rollout: 8, shorten: true, lr_scale: 0.35}
  - {loss: mse, freeze: decoder, share: 1, rollout: 16, shorten: true, lr_scale: 0.2, schedule: {}}
  - {loss: mse, train: decoder, share: 2, rollout: 8, shorten: true, objective: decoding, schedule: {}}
