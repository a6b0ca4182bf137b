"""Counter-based random bits for dropout, identical on every engine and thread count."""

from fastmlp.model.primitives import Values

RANDOM_BITS_RANGE = 2**24


def hash_uint32(x: Values) -> Values:
    """Return a bijective hash of `x` in which each input bit flips about half the output bits."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


def generate_random_bits(key: Values, row: Values, unit: Values) -> Values:
    """Return an integer below `RANDOM_BITS_RANGE` for a step's key, a row and a unit index."""
    return hash_uint32(hash_uint32(key + row) + unit) >> 8
