/* Return the table row at or below the input's position, and set the next row's weight. */
static inline const $_weight *$_find_knot(
    const $_member *member, long index, const $_real *inputs, $_weight *fraction)
{
    const $_embedding *embedding = &$_embeddings[member->first_embedding + index];
    const long last = embedding->knot_count - 1;
    const $_real input = $_scale_input(inputs, embedding->input);
    const $_real position = input > ($_real)last ? ($_real)last : input > 0 ? input : 0;
    const long knot = (long)position < last ? (long)position : last - 1;
    *fraction = ($_weight)(position - ($_real)knot);
    return $_embedding_tables + @_CHANNEL_COUNT * (embedding->start + knot);
}

/* Fill x with the embeddings. The clamp keeps the interpolation monotonic under rounding. */
static inline void $_load_inputs(const $_member *member, const $_real *inputs, $_weight *x)
{
    for (long i = 0; i < member->input_count; i++) {
        $_weight fraction, row[@_CHANNEL_COUNT];
        const $_weight *table = $_find_knot(member, i, inputs, &fraction);
        for (int c = 0; c < @_CHANNEL_COUNT; c++) {
            const $_weight start = table[c], end = table[@_CHANNEL_COUNT + c];
            const $_weight low = start < end ? start : end, high = start > end ? start : end;
            const $_weight value = start + fraction * (end - start);
            const $_weight raised = value > low ? value : low;
            row[c] = raised < high ? raised : high;
        }
        memcpy(x + @_CHANNEL_COUNT * i, row, sizeof row);
    }
}

/* Add to `gradient`, given the gradient with respect to x. */
static inline void $_backpropagate_inputs(
    const $_member *member, const $_real *inputs, const $_weight *grad_x, $_real *gradient)
{
    for (long i = 0; i < member->input_count; i++) {
        $_weight fraction, sum = 0;
        const $_weight *table = $_find_knot(member, i, inputs, &fraction);
        for (int c = 0; c < @_CHANNEL_COUNT; c++)
            sum += *grad_x++ * (table[@_CHANNEL_COUNT + c] - table[c]);
        $_add_gradient(inputs, $_embeddings[member->first_embedding + i].input, sum, gradient);
    }
}
