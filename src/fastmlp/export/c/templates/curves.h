/* Return the index of the curve's last point at or below `value`, or else of its first point. */
static inline long $_find_point(const $_curve *curve, double value)
{
    long index = curve->first;
    for (long count = curve->last - index + 1; count > 1; count -= count / 2)
        index += $_curve_x[index + count / 2] <= value ? count / 2 : 0;
    return index;
}

/* Interpolate linearly, and return a constant beyond the points. The clamp keeps the result
   monotonic under rounding. */
static inline double $_evaluate_curve(const $_curve *curve, const double *features)
{
    const double value = features[curve->feature], *x = $_curve_x, *y = $_curve_y;
    if (isnan(value)) return curve->missing;
    const long k = $_find_point(curve, value);
    if (k == curve->last || value <= x[k]) return y[k];
    const double result = y[k] + (y[k + 1] - y[k]) * ((value - x[k]) / (x[k + 1] - x[k]));
    return (y[k + 1] > y[k]) == (result > y[k + 1]) ? y[k + 1] : result;
}

/* At a point, return the slope to its right. */
static inline double $_compute_slope(const $_curve *curve, const double *features)
{
    const double value = features[curve->feature], *x = $_curve_x, *y = $_curve_y;
    const long k = $_find_point(curve, value);
    return k < curve->last && value >= x[k] ? (y[k + 1] - y[k]) / (x[k + 1] - x[k]) : 0;
}
