"""Export of a predictor as an ONNX graph, from raw columns to labels or numbers."""
