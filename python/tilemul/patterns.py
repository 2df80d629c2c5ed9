"""Patterns for attention among `length` tokens.

Each has the blocks that hold a pair of tokens that it describes. They are whole, or with `exact`
masked to just those pairs. Combine patterns with `|` and `&`.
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
    """Each token sees `before` earlier ones, itself, and `after` later ones. None is no limit."""
    reach = arguments.window((before, after))
    return Pattern(_core.window_pattern(*_grid(length, block), reach, arguments.cover(exact)))


def causal(length: int, block: Block) -> Pattern:
    """Each token sees itself and all earlier ones, exactly."""
    return window(length, block, None, 0, exact=True)


def global_tokens(length: int, block: Block, count: int, *, exact: bool = False) -> Pattern:
    """The first `count` tokens see all, and are seen by all."""
    tokens = arguments.integer(count, "count")
    return Pattern(_core.global_pattern(*_grid(length, block), tokens, arguments.cover(exact)))


def strided(length: int, block: Block, stride: int, *, exact: bool = False) -> Pattern:
    """Tokens see those that are a multiple of `stride` tokens away, in both directions."""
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
    """`window` tokens on each side, `global_tokens`, and further random blocks in each row.

    The first two default to one block's worth. The random blocks are whole even if `exact`.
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
