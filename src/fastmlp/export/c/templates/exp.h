/* exp(x) to a few ULPs, for x up to 88. It has no call or branch, so loops vectorize. */
static inline float $_exp(float x)
{
    uint32_t bits, magnitude;
    float power;
    /* Limit |x| to 88 as an integer: a float comparison can trap, which prevents vectorizing. */
    memcpy(&bits, &x, sizeof x);
    magnitude = bits & 0x7fffffffu;
    bits = (bits & 0x80000000u) | (magnitude < 0x42b00000u ? magnitude : 0x42b00000u);
    memcpy(&x, &bits, sizeof x);
    /* x = n log 2 + r. The bits of 2^n encode 0 for x = -88. */
    const int32_t biased_exponent = (int32_t)(x * 1.44269504f + 127.5f);
    const float n = (float)(biased_exponent - 127), r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
    bits = (uint32_t)biased_exponent << 23;
    memcpy(&power, &bits, sizeof power);
    return power * (1 + (r + r * r * (1.f / 2 + r * (1.f / 6 + r * tail))));
}
