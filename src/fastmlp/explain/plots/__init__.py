"""Plots of a model. Each plot function draws on `ax`, or on a new figure, and returns the axes."""

from fastmlp.explain.plots.animation import animate_training
from fastmlp.explain.plots.curves import plot_activation, plot_gradient_sizes, plot_learning_curve
from fastmlp.explain.plots.diagram import plot_network
from fastmlp.explain.plots.hidden_units import plot_hidden_units
from fastmlp.explain.plots.maps import plot_decision_boundary, plot_weight_images

__all__ = [
    "animate_training",
    "plot_activation",
    "plot_decision_boundary",
    "plot_gradient_sizes",
    "plot_hidden_units",
    "plot_learning_curve",
    "plot_network",
    "plot_weight_images",
]
