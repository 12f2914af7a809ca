# Generated road scenes, and one specialist client for each class. Needs no download.
rounds: 10
data:
  generated_scenes: 320
model:
  name: yolov8n
  weights: none
partition:
  scheme: class-exclusive
  clients: 2
train:
  image_size: 192
