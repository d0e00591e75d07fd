"""Arrow data: sources, tensors and the sink."""
