/* Encode an array of all the training columns. Those that are used are numbers. */
static inline void $_encode_array(const double *input, double *inputs)
{
    $_row row;
    for (long j = 0; j < @_NUMBER_FIELD_COUNT; j++) {
        const $_number_field *field = &$_number_fields[j];
        const double *value = input + $_feature_columns[field->feature];
        memcpy((char *)&row + field->offset, value, sizeof *value);
    }
    $_encode_row(&row, inputs);
}
