"""Using a run's model: prediction, tracking and evaluation."""
