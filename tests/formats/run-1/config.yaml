# The run's resolved config, for reading and for starting other runs from.
epochs: null
rounds: 2
seed: 0
classes:
- Truck
- Cyclist
labels: {}
keep_checkpoints: 2
data:
  path: null
  generated_scenes: 24
  validation: null
  train_split: null
  validation_split: null
  holdout: 0.2
  rename: {}
model:
  name: tiny
  weights: none
  freeze: backbone
strategy:
  name: fedavg
  weighting: examples
  mu: 0.01
  mask_absent: true
  server_momentum: 0.0
partition:
  scheme: class-exclusive
  clients: 2
  alpha: 0.5
  pattern: null
  pooled_from: null
  only: null
train:
  epochs: 1
  steps: null
  batch_size: 4
  accumulate: 1
  image_size: 64
  optimizer: adamw
  lr: 0.01
  backbone_lr_factor: 1.0
  warmup: 0.05
  final_lr_factor: 0.02
  momentum: 0.9
  weight_decay: 0.0005
  clip_norm: 10.0
  keep_moments: true
  freeze_batchnorm_from: null
  stand_in_confidence: 0.4
  time_budget_s: null
  save_every_s: 120.0
  device: auto
  precision: auto
  compile: null
  threads: 1
  augment:
    flip: null
    colour: 0.4
    scale: 0.4
    shift: 0.1
    mosaic: 0.5
    mosaic_until: 0.85
    crop: 0
    crop_until: 0.85
scoring:
  by: evaluator
  confidence: null
  clients: false
  every: 1
  backlog: 2
participation:
  min_clients: 1
  selection: all
  fraction: 0.5
  quorum: null
  deadline_s: null
  max_examples: 10000000
  max_update_norm: 10.0
transfer:
  preset: exact
