"""Apply a saved model to a file, without importing scikit-learn."""
