"""Ways to call a model. Each is imported on first use, because their libraries are slow to load."""
