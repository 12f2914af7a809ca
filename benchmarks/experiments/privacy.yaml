# Differential privacy on GTSRB. Needs --data, and --set model.weights with a run to start from.
settings:
  train: {image_size: 64, threads: 1}
  scoring.every: 1000
variants:
  image-1: {epochs: 2, privacy: {epsilon: 1, delta: 1e-5}}
  image-8: {epochs: 2, privacy: {epsilon: 8, delta: 1e-5}}
  image-unlimited: {rounds: 20, strategy.name: fedsgd, train.batch_size: 157}
  client-1: {rounds: 3, partition.clients: 50, privacy: {epsilon: 1, delta: 1e-5, unit: client}}
  client-8: {rounds: 3, partition.clients: 50, privacy: {epsilon: 8, delta: 1e-5, unit: client}}
  client-unlimited: {rounds: 3, partition.clients: 50, strategy: {name: fedavg, mask_absent: true}}
