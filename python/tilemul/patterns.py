"""Ready-made patterns for `tilemul.attention`.

Each is `length` by `length`, with a row for each query and a column for each key. By default a
pattern has whole blocks: if any query of a block sees any of its keys, all of them do. With
`exact=True`, a token sees only the tokens that the function describes. Combine patterns with `|`
and `&`.
"""

from tilemul._base import _core, arguments
from tilemul._base.arguments import Block, Sides
from tilemul._pattern import Pattern

__all__ = ["bigbird", "causal", "global_tokens", "strided", "window"]


def _grid(length: int, block: Block) -> tuple[int, Sides]:
    return arguments.integer(length, "length"), arguments.block_sides(block)


def window(
    length: int, block: Block, before: int | None, after: int | None = 0, *, exact: bool = False
) -> Pattern:
    """Makes a sliding window, in which each token sees itself and its neighbours.

    Args:
        length: The number of tokens.
        block: The tokens in a block, or `(queries, keys)`.
        before: How many earlier tokens each one sees. None is no limit.
        after: How many later tokens each one sees. None is no limit.
        exact: Whether to keep only those pairs of tokens, rather than the whole blocks that hold
            them.

    Returns:
        A pattern of shape `(length, length)`.

    Raises:
        ArgumentError: `before` or `after` is negative.

    Examples:
        >>> tm.patterns.window(4, block=2, before=1, exact=True).to_elements().astype(int)
        array([[1, 0, 0, 0],
               [1, 1, 0, 0],
               [0, 1, 1, 0],
               [0, 0, 1, 1]])
    """
    reach = arguments.window((before, after))
    return Pattern(_core.window_pattern(*_grid(length, block), reach, arguments.cover(exact)))


def causal(length: int, block: Block) -> Pattern:
    """Makes the pattern in which each token sees itself and all earlier ones.

    It is always exact, so no token sees a later one in its own block.

    Args:
        length: The number of tokens.
        block: The tokens in a block, or `(queries, keys)`.

    Returns:
        A lower triangular pattern of shape `(length, length)`.

    Examples:
        >>> tm.patterns.causal(3, block=2).to_elements().astype(int)
        array([[1, 0, 0],
               [1, 1, 0],
               [1, 1, 1]])
    """
    return window(length, block, None, 0, exact=True)


def global_tokens(length: int, block: Block, count: int, *, exact: bool = False) -> Pattern:
    """Makes the pattern in which the first tokens see all tokens, and are seen by all.

    Args:
        length: The number of tokens.
        block: The tokens in a block, or `(queries, keys)`.
        count: The number of global tokens at the start.
        exact: Whether to keep only those pairs of tokens, rather than the whole blocks that hold
            them.

    Returns:
        A pattern of shape `(length, length)`.

    Raises:
        ArgumentError: `count` is negative.

    Examples:
        >>> tm.patterns.global_tokens(3, block=2, count=1, exact=True).to_elements().astype(int)
        array([[1, 1, 1],
               [1, 0, 0],
               [1, 0, 0]])
    """
    tokens = arguments.integer(count, "count")
    return Pattern(_core.global_pattern(*_grid(length, block), tokens, arguments.cover(exact)))


def strided(length: int, block: Block, stride: int, *, exact: bool = False) -> Pattern:
    """Makes the pattern in which each token sees those a multiple of `stride` before or after it.

    Args:
        length: The number of tokens.
        block: The tokens in a block, or `(queries, keys)`.
        stride: The distance between the tokens that see each other.
        exact: Whether to keep only those pairs of tokens, rather than the whole blocks that hold
            them.

    Returns:
        A pattern of shape `(length, length)`.

    Raises:
        ArgumentError: `stride` is less than 1.

    Examples:
        >>> tm.patterns.strided(4, block=1, stride=2).to_elements().astype(int)
        array([[1, 0, 1, 0],
               [0, 1, 0, 1],
               [1, 0, 1, 0],
               [0, 1, 0, 1]])
    """
    step = arguments.integer(stride, "stride")
    return Pattern(_core.strided_pattern(*_grid(length, block), step, arguments.cover(exact)))


def bigbird(
    length: int,
    block: Block,
    *,
    window: int | None = None,
    global_tokens: int | None = None,
    random_blocks: int = _core.default_random_blocks,
    seed: int = 0,
    exact: bool = False,
) -> Pattern:
    """Makes BigBird's pattern: a sliding window, global tokens and random blocks.

    Args:
        length: The number of tokens.
        block: The tokens in a block, or `(queries, keys)`.
        window: How many tokens each one sees on either side. By default, one block's worth.
        global_tokens: How many tokens at the start see all and are seen by all. By default, one
            block's worth.
        random_blocks: How many more blocks each block row gets, at random.
        seed: The same seed gives the same pattern, on every platform.
        exact: Whether the window and the global tokens keep only their own pairs of tokens. The
            random blocks are always whole.

    Returns:
        A pattern of shape `(length, length)`.

    Raises:
        ArgumentError: A count is negative.

    Examples:
        >>> p = tm.patterns.bigbird(1024, block=64, random_blocks=2)
        >>> int(p.to_mask()[8].sum())  # three blocks of window, one global and two random
        6
    """
    return Pattern(
        _core.bigbird_pattern(
            *_grid(length, block),
            arguments.optional_integer(window, "window"),
            arguments.optional_integer(global_tokens, "global_tokens"),
            arguments.integer(random_blocks, "random_blocks"),
            arguments.seed(seed),
            arguments.cover(exact),
        )
    )
