"""Drop-in replacements for `MLPClassifier` and `MLPRegressor` of scikit-learn."""
