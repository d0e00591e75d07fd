"""Loops, branches and tensor arrays, as ONNX's Loop, If and sequences."""
