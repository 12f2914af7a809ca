# Two sites with random halves of KITTI's frames, each of which labels one class. Needs --data.
settings:
  epochs: 10
  classes: [Truck, Cyclist]
  model.weights: none
  strategy.name: fedsgd
  train: {batch_size: 16, threads: 1}
  scoring.every: 1000
variants:
  all-labelled: {}
  stand-ins: {labels: {client-1: [Truck], client-2: [Cyclist]}}
  masked: {labels: {client-1: [Truck], client-2: [Cyclist]}, train.stand_in_confidence: null}
