# YOLOv7-tiny on GTSRB, under FedSGD. Needs --data.
settings:
  epochs: 20
  model: {name: yolov7-tiny, weights: none}
  train: {image_size: 64, threads: 1}
  scoring.every: 1000
variants:
  centralized: {strategy.name: fedavg, partition.clients: 1, train.batch_size: 64}
  4-clients: {strategy.name: fedsgd, partition.clients: 4, train.batch_size: 64}
  16-clients: {strategy.name: fedsgd, partition.clients: 16, train.batch_size: 16}
test_split: test
