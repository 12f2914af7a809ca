# The run's resolved config, for reading and for starting other runs from.
epochs: null
rounds: 4
seed: 0
classes:
- Truck
- Cyclist
labels:
  client-1:
  - Truck
keep_checkpoints: 3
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
  freeze: none
strategy:
  name: scaffold
  weighting: examples
  mu: 0.01
  mask_absent: null
  server_momentum: 0.5
partition:
  scheme: iid
  clients: 2
  alpha: 0.5
  pattern: null
  pooled_from: null
  only: null
train:
  epochs: 1
  steps: 3
  batch_size: 4
  accumulate: 1
  image_size: 64
  optimizer: sgd
  lr: 0.01
  backbone_lr_factor: 1.0
  warmup: 0.05
  final_lr_factor: 0.02
  momentum: 0.9
  weight_decay: 0.0005
  clip_norm: 10.0
  keep_moments: true
  freeze_batchnorm_from: null
  stand_in_confidence: 0.01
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
  preset: compact
defence:
  rule: none
  faulty: 1
  gate: false
  tolerance: 0.1
privacy:
  secure_aggregation: null
  epsilon: null
  delta: null
  unit: image
  clip_norm: 1.0
  sample_rate: 0.1
  noise_multiplier: null
self_labelling:
  clients: []
  confidence: 0.3
  doubt: null
  weight: 0.33
  start: null
  frames_per_second: 2.0
