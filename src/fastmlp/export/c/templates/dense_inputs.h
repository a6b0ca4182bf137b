/* Fill x with the first dense layer's inputs. */
static inline void $_load_inputs(const $_member *member, const $_real *inputs, $_weight *x)
{
    for (long i = 0; i < member->input_count; i++) x[i] = ($_weight)$_scale_input(inputs, i);
}

/* Add to `gradient`, given the gradient with respect to x. */
static inline void $_backpropagate_inputs(
    const $_member *member, const $_real *inputs, const $_weight *grad_x, $_real *gradient)
{
    for (long i = 0; i < member->input_count; i++) $_add_gradient(inputs, i, grad_x[i], gradient);
}
