# latroll-quick with its autoencoder trained first, and then frozen.
extends: latroll-quick
name: latroll-frozen-quick
stages:
  - {loss: mse, share: 5, objective: reconstruction, freeze: processor, schedule: {}}
  - {loss: mse, share: 3, train: processor, rollout: 1, horizon: 1}
  - {loss: mse, share: 2, train: processor, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, share: 2, train: processor, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, share: 2, train: processor, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, share: 1, train: processor, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
