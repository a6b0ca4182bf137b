"""JAX and Optax, with a whole epoch under `jit` and `scan`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.speed.shapes import (
    generate_data,
    generate_masks,
    generate_weights,
    get_residual_scale,
)


def fit(shape):
    optimizers = {
        "adam": optax.adam,
        "adamw": partial(optax.adamw, weight_decay=0.01),
        "sgd": partial(optax.sgd, momentum=shape.momentum or None),
    }
    if shape.solver not in optimizers:
        raise NotImplementedError
    jax.config.update("jax_enable_x64", shape.dtype == "float64")
    optimizer, loss = optimizers[shape.solver](shape.rate), _build_loss_function(shape)
    X, y, initial_layers = jax.tree.map(
        jnp.asarray, (*generate_data(shape), generate_weights(shape))
    )

    @jax.jit
    def initialize_carry(layers):
        return jax.tree.map(jnp.copy, layers), optimizer.init(layers), jax.random.key(0)

    @partial(jax.jit, donate_argnums=0)
    def run_epoch(carry, order, X, y):
        def step(carry, rows):
            layers, state, key = carry
            key, dropout_key = jax.random.split(key) if shape.dropout else (key, None)
            batch = (X, y) if rows is None else (X[rows], y[rows])
            value, gradient = jax.value_and_grad(loss)(layers, *batch, dropout_key)
            updates, state = optimizer.update(gradient, state, layers)
            return (optax.apply_updates(layers, updates), state, key), value

        carry, values = jax.lax.scan(step, carry, order, length=shape.steps)
        return carry, values.mean()

    def run(epochs):
        rng, carry, losses = np.random.default_rng(0), initialize_carry(initial_layers), []
        for _ in range(epochs):
            order = (
                rng.permutation(shape.rows).reshape(shape.steps, -1) if shape.steps > 1 else None
            )
            carry, value = run_epoch(carry, order, X, y)
            losses.append(value)
        jax.block_until_ready(carry)
        return losses

    return run


def _build_loss_function(shape):
    activation, masks, keep_probability = (
        getattr(jax.nn, shape.activation),
        generate_masks(shape),
        1 - shape.dropout,
    )

    def loss(layers, a, y, key):
        for layer, ((W, b), mask) in enumerate(zip(layers, masks, strict=True)):
            z = a @ (W if mask is None else W * mask) + b
            scale = get_residual_scale(shape, layer)
            a = activation(z) if scale is None else a + scale * activation(z)
            if shape.dropout:
                a = (
                    a
                    * jax.random.bernoulli(
                        jax.random.fold_in(key, layer), keep_probability, a.shape
                    )
                    / keep_probability
                )
        if shape.regression:
            return optax.l2_loss(z[:, 0], y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(z, y).mean()

    return loss
