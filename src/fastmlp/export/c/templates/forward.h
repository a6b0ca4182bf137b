/* Compute z = x W + b. W is read in order, four rows at a time. The inner loops span units, so they
   vectorize without reordering a sum. */
static inline void $_compute_weighted_sums(const $_layer *layer, const $_weight *x, $_weight *z)
{
    const long n = layer->unit_count, input_count = layer->input_count;
    const $_weight *w = layer->weights;
    long i = 0;
    for (long j = 0; j < n; j++) z[j] = layer->bias ? layer->bias[j] : 0;
    for (; i + 4 <= input_count; i += 4, w += 4 * n) {
        const $_weight x0 = x[i], x1 = x[i + 1], x2 = x[i + 2], x3 = x[i + 3];
        for (long j = 0; j < n; j++)
            z[j] += x0 * w[j] + x1 * w[n + j] + x2 * w[2 * n + j] + x3 * w[3 * n + j];
    }
    for (; i < input_count; i++, w += n)
        for (long j = 0; j < n; j++) z[j] += x[i] * w[j];
}

/* Leave the member's outputs in x. Unless it is NULL, `derivatives` gets each unit's f'(z). */
static inline void $_run_member(
    const $_member *member, const $_real *inputs, $_weight *x, $_weight *derivatives)
{
    $_weight z[@_MAX_LAYER_SIZE];
    $_load_inputs(member, inputs, x);
    for (long index = member->first_layer; index <= member->last_layer; index++) {
        const $_layer *layer = &$_layers[index];
        const long unit_count = layer->unit_count;
        const $_weight residual = layer->residual;
        $_compute_weighted_sums(layer, x, z);
        if (derivatives)
            $_differentiate_activation(layer, z, derivatives + layer->first_unit);
        $_apply_activation(layer, z);
        if (residual == 0) {
            for (long j = 0; j < unit_count; j++) x[j] = z[j];
        } else {
            for (long j = layer->input_count; j < unit_count; j++) x[j] = 0;
            for (long j = 0; j < unit_count; j++) x[j] += residual * z[j];
        }
    }
}

static inline void $_compute_outputs(const $_real *inputs, $_real *output)
{
    $_weight x[@_MAX_WIDTH];
    $_real sums[@_UNIT_COUNT] = {0};
    for (long m = 0; m < @_MEMBER_COUNT; m++) {
        $_run_member(&$_members[m], inputs, x, NULL);
        for (long j = 0; j < @_UNIT_COUNT; j++) sums[j] += x[j];
    }
    $_decode_outputs(sums, output);
}
