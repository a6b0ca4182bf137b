"""The scikit-learn estimators: validate the input, encode it and call the training loop."""
