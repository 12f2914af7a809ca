"""A run's model as ONNX, safetensors, or its own library's format."""
