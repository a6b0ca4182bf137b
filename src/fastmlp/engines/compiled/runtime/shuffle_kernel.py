"""`RandomState.shuffle`, with the same random draws, at a quarter of its cost.

The order must match scikit-learn's. For a small network, NumPy's function takes a third as long as
the training itself.
"""

import numpy as np

from fastmlp.engines.compiled.codegen.jit import Buffer, jit_function

STATE_SIZE, TWIST_OFFSET = 624, 397  # The Mersenne Twister's n and m (Matsumoto, Nishimura 1998).


def generate_permutations(
    state: Buffer, position: int, scratch: Buffer, order: Buffer, out: Buffer
) -> int:
    """Shuffle `order` once for each row of `out`, and copy it there.

    `position` is the index of the next unused word of the MT19937 `state`. Return its new value.
    """
    random_words, swap_indices = scratch[0], scratch[1]
    _temper_state(state, random_words)
    for epoch in range(len(out)):
        last = len(order) - 1
        while last > 0:
            if position == STATE_SIZE:
                _twist_state(state)
                _temper_state(state, random_words)
                position = 0
            mask = 1
            while mask < last:
                mask += mask + 1
            # Branch-free rejection sampling, followed by the Fisher-Yates swaps.
            first, swap_count = last, 0
            while position < STATE_SIZE and last > mask >> 1:
                swap_indices[np.uint64(swap_count)] = candidate = (
                    random_words[np.uint64(position)] & mask
                )
                is_accepted = candidate <= last
                last, swap_count, position = (
                    last - is_accepted,
                    swap_count + is_accepted,
                    position + 1,
                )
            for index in range(swap_count):
                i, j = np.uint64(first - index), np.uint64(swap_indices[index])
                order[i], order[j] = order[j], order[i]
        for index in range(len(order)):
            out[epoch, index] = order[index]
    return position


@jit_function
def _twist_state(state: Buffer) -> None:
    for i in range(STATE_SIZE - TWIST_OFFSET):
        state[i] = _twist_word(state[i], state[i + 1], state[i + TWIST_OFFSET])
    for i in range(TWIST_OFFSET - 1):
        j = i + STATE_SIZE - TWIST_OFFSET
        state[j] = _twist_word(state[j], state[j + 1], state[i])
    state[STATE_SIZE - 1] = _twist_word(state[STATE_SIZE - 1], state[0], state[TWIST_OFFSET - 1])


@jit_function
def _twist_word(word: int, next_word: int, offset_word: int) -> int:
    combined = (word & 0x80000000) | (next_word & 0x7FFFFFFF)
    return offset_word ^ (combined >> 1) ^ (0x9908B0DF & -(combined & 1))


@jit_function
def _temper_state(state: Buffer, out: Buffer) -> None:
    for i in range(STATE_SIZE):
        word = state[i] ^ (state[i] >> 11)
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        out[i] = word ^ (word >> 18)
