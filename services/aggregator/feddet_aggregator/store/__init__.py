"""The tensors in the run directory."""
