/* Append the outputs of a linear model of the columns' features. A missing value adds 0. */
static inline void $_project_features(double *features)
{
    double sums[@_PROJECTION_COUNT] = {0};
    for (long i = 0; i < @_COLUMN_FEATURE_COUNT; i++) {
        const double offset = features[i] - $_projection_center[i], limit = $_projection_limit[i];
        const double clipped = offset < -limit ? -limit : offset > limit ? limit : offset;
        if (isnan(clipped)) continue;
        for (long j = 0; j < @_PROJECTION_COUNT; j++)
            sums[j] += clipped * $_projection_weights[i * @_PROJECTION_COUNT + j];
    }
    memcpy(features + @_FEATURE_COUNT - @_PROJECTION_COUNT, sums, sizeof sums);
}

/* Add to `gradient`, given the derivative with respect to `feature`, if that is a projection. */
static inline void $_backpropagate_projection(
    const double *features, long feature, double derivative, double *gradient)
{
    const long j = feature - (@_FEATURE_COUNT - @_PROJECTION_COUNT);
    for (long i = 0; j >= 0 && i < @_COLUMN_FEATURE_COUNT; i++) {
        const long column = $_feature_columns[i];
        if (column >= 0 && fabs(features[i] - $_projection_center[i]) < $_projection_limit[i])
            gradient[column] += derivative * $_projection_weights[i * @_PROJECTION_COUNT + j];
    }
}
