static inline void $_apply_softmax($_weight *z, long unit_count)
{
    $_weight maximum = z[0], sum = 0;
    for (long j = 1; j < unit_count; j++) maximum = z[j] > maximum ? z[j] : maximum;
    for (long j = 0; j < unit_count; j++) sum += z[j] = @_EXP(z[j] - maximum);
    for (long j = 0; j < unit_count; j++) z[j] /= sum;
}
