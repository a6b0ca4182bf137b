"""fastmlp beside scikit-learn, PyTorch, JAX and ONNX Runtime: `python -m benchmarks.speed`."""
