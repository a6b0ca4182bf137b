/* Eight partial sums let the compiler vectorize without reordering a sum. */
static inline $_weight $_compute_dot_product(const $_weight *a, const $_weight *b, long count)
{
    $_weight sums[8] = {0}, sum = 0;
    for (; count >= 8; count -= 8, a += 8, b += 8)
        for (int k = 0; k < 8; k++) sums[k] += a[k] * b[k];
    for (long j = 0; j < count; j++) sum += a[j] * b[j];
    for (int k = 0; k < 4; k++) sums[k] += sums[k + 4];
    return sum + ((sums[0] + sums[2]) + (sums[1] + sums[3]));
}

/* Replace the gradient with respect to the outputs by that for the first dense layer's inputs. */
static inline void $_backpropagate_layers(
    const $_member *member, const $_weight *derivatives, $_weight *grad_x)
{
    $_weight delta[@_MAX_LAYER_SIZE];
    for (long index = member->last_layer; index >= member->first_layer; index--) {
        const $_layer *layer = &$_layers[index];
        const long unit_count = layer->unit_count;
        const long shortcut_count = layer->residual == 0 ? 0 : unit_count;
        const $_weight scale = shortcut_count ? layer->residual : 1;
        for (long j = 0; j < unit_count; j++)
            delta[j] = scale * grad_x[j] * derivatives[layer->first_unit + j];
        for (long i = 0; i < layer->input_count; i++)
            grad_x[i] = (i < shortcut_count ? grad_x[i] : 0)
                + $_compute_dot_product(layer->weights + i * unit_count, delta, unit_count);
    }
}

static inline void $_differentiate_outputs(
    const $_real *inputs, $_real *output, $_real (*jacobian)[@_INPUTS])
{
    $_weight x[@_MAX_WIDTH], grad_x[@_MAX_WIDTH], derivatives[@_DERIVATIVE_COUNT];
    $_real sums[@_UNIT_COUNT] = {0};
    memset(jacobian, 0, @_OUTPUTS * sizeof *jacobian);
    for (long m = 0; m < @_MEMBER_COUNT; m++) {
        $_run_member(&$_members[m], inputs, x, derivatives);
        for (long unit = 0; unit < @_UNIT_COUNT; unit++) {
            sums[unit] += x[unit];
            for (long j = 0; j < @_UNIT_COUNT; j++) {
                const $_weight one_hot = j == unit ? 1 : 0;
                grad_x[j] = @_HAS_SOFTMAX ? x[unit] * (one_hot - x[j]) : one_hot;
            }
            $_backpropagate_layers(&$_members[m], derivatives, grad_x);
            $_backpropagate_inputs(&$_members[m], inputs, grad_x, jacobian[unit]);
        }
    }
    $_decode_outputs(sums, output);
    for (long i = 0; i < @_INPUTS; i++) $_decode_derivatives(output, jacobian, i);
}
