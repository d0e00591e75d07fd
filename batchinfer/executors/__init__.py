"""Each executor runs one ONNX graph on NumPy arrays, and knows nothing of Paddle."""
