"""From text to hashes: one for a whole id, and one for each word, pair of words and run of characters."""

from typing import Any

import numpy as np

from streamboost.kernels.features.layout import CHARACTERS, DIGEST, IDEOGRAPH, LETTER, SIGN, SPACE, FeatureState
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import mix, u

BLANK, FIRST_WORD = 32, CHARACTERS // 2
LONGEST_RUN = 4
WORDS_STRENGTH, RUNS_STRENGTH = 3.0, 4.5  # the prior's standard deviation of each kind's total score


@helper
def extend(hashed: Any, value: Any) -> Any:
    hashed = (u(hashed) ^ u(value)) * u(0x9E3779B97F4A7C15)
    return hashed ^ (hashed >> u(29))


@helper
def hash_string(characters: Array) -> Any:
    hashed = u(len(characters))
    for character in characters:
        hashed = extend(hashed, character)
    return hashed


@helper
def write_digest(characters: Array, kinds: Array, digest: Array) -> None:
    """In scripts that have no spaces each character is a word, so that pairs of words find the real ones."""
    for at in range(DIGEST):
        digest[at] = 0
    n_characters, end, word, after_space = 0, FIRST_WORD, u(0), True
    for at in range(len(characters) + 1):
        character = np.int64(characters[at]) if at < len(characters) else BLANK
        kind = kinds[character] if character < len(kinds) else IDEOGRAPH
        if n_characters < CHARACTERS and not (kind == SPACE and after_space):
            short = BLANK if kind == SPACE else max(character & 0xFFFF, 1)
            digest[n_characters // 2] |= short << (16 * (n_characters % 2))
            n_characters += 1
        after_space = kind == SPACE
        if word and kind != LETTER and end < DIGEST:
            digest[end], end, word = (word >> u(32)) | u(1), end + 1, u(0)
        if kind > SIGN:
            word = extend(word + u(1), character)
        if kind == IDEOGRAPH and end < DIGEST:
            digest[end], end, word = (word >> u(32)) | u(1), end + 1, u(0)
        if end == DIGEST and n_characters == CHARACTERS:
            break


@helper
def add_token(state: FeatureState, first: int, count: int, token: Any) -> int:
    """Unless its mark points to it, among those from `first` on. Stale marks need no clearing."""
    mark = (token >> u(40)) & u(len(state.marks) - 1)
    if first <= state.marks[mark] < count and state.tokens[state.marks[mark]] == token:
        return count
    state.tokens[count], state.marks[mark] = token, count
    return count + 1


@helper
def share_out(state: FeatureState, first: int, count: int, strength: float) -> None:
    """So that long and short texts have an equal say."""
    for at in range(first, count):
        state.strengths[at] = strength / np.sqrt(count - first)


@helper
def add_text_tokens(state: FeatureState, text: int, digest: Array, count: int) -> int:
    """Hi all gives hi, all, the pair of them, and the runs "h", " h", "i", "hi", " hi", " ", "i " and so on."""
    first = count
    for at in range(FIRST_WORD, DIGEST):
        if digest[at]:
            word = mix(2 * text, digest[at])
            count = add_token(state, first, count, word)
            if at > FIRST_WORD:
                count = add_token(state, first, count, extend(word, digest[at - 1]))
    share_out(state, first, count, WORDS_STRENGTH)
    first, window, length = count, u(BLANK), 1
    for at in range(CHARACTERS):
        character = (digest[at // 2] >> (16 * (at % 2))) & 0xFFFF
        if not character:
            break
        window, length = (window << u(16)) | u(character), min(length + 1, LONGEST_RUN)
        for size in range(1, length + 1):
            count = add_token(state, first, count, mix(2 * text + 1, window << u(64 - 16 * size)))
        if character == BLANK:
            length = 1
    share_out(state, first, count, RUNS_STRENGTH)
    return count
