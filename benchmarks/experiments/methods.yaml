# Four class-exclusive clients on GTSRB, under each method. Needs --data.
settings:
  epochs: 50
  model.weights: none
  partition: {scheme: class-exclusive, clients: 4}
  train.image_size: 64
variants:
  default: {}
  fedsgd: {strategy.name: fedsgd}
  live-batchnorm: {strategy.name: fedsgd, train.freeze_batchnorm_from: null}
  fedavg: {strategy.name: fedavg}
  masked: {strategy.name: fedavg, strategy.mask_absent: true}
  masked-momentum: {strategy.name: fedavg, strategy.mask_absent: true, strategy.server_momentum: 0.5}
  short-scaffold: {strategy.name: scaffold, train.steps: 8, train.batch_size: 32, scoring.every: 10}
  centralized: {strategy.name: fedavg, partition.clients: 1, train.batch_size: 64, train.lr: 0.007}
seeds: [0, 1, 2]
test_split: test
