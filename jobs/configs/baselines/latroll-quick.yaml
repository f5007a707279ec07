# A small LatRoll, with the layers and curriculum of hre-id-quick, trained end to end.
extends: hre-id-quick
name: latroll-quick
model: {type: latroll}
stages:
  - {loss: mse, share: 3, rollout: 1, horizon: 1}
  - {loss: mse, share: 2, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, share: 2, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, share: 2, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, share: 1, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
