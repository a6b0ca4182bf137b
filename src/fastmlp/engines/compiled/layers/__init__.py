"""The forward pass, backward pass and update of each layer type."""
