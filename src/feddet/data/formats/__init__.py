"""The label formats. Each has `label_files` and `read`, and `recognition` chooses among them."""
