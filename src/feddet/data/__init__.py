"""Data sets: a reader for each label format, partitions, and the image cache."""
