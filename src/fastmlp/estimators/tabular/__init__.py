"""Ensembles for raw tables: `TabularClassifier` and `TabularRegressor`."""
