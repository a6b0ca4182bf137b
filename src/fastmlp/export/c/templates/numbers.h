static inline void $_read_numbers(const $_row *row, double *features)
{
    for (long j = 0; j < @_NUMBER_FIELD_COUNT; j++) {
        const $_number_field *field = &$_number_fields[j];
        memcpy(features + field->feature, (const char *)row + field->offset, field->size);
    }
}

static inline void $_clear_numbers($_row *row)
{
    const double missing = NAN;
    for (long j = 0; j < @_NUMBER_FIELD_COUNT; j++)
        for (size_t offset = 0; offset < $_number_fields[j].size; offset += sizeof missing)
            memcpy((char *)row + $_number_fields[j].offset + offset, &missing, sizeof missing);
}
