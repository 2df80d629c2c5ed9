"""Which blocks of a matrix are stored."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilemul._base import _core, arguments
from tilemul._base.arguments import Block, Sides
from tilemul._base.not_an_array import NotAnArray
from tilemul._interop.arrays import as_numpy
from tilemul._interop.call import Array
from tilemul._interop.tensors import is_traced, untraced_property

if TYPE_CHECKING:
    from tilemul._torch_ops.indices import Indices


class Pattern(NotAnArray):
    """An immutable set of blocks, compared and hashed by content.

    Blocks lie in row-major mask order, group after group. Sides need not be multiples of the block.
    Make one with `from_mask`, `from_bsr` or `random`.
    """

    __slots__ = ("__weakref__", "_core")
    _TO_ARRAY = "use to_mask() for its blocks, or to_dense() of a matrix on it"

    def __init__(self, core: _core.Pattern) -> None:
        if not isinstance(core, _core.Pattern):
            raise _core.ArgumentError("make a Pattern with from_mask, from_bsr or random")
        self._core = core

    @classmethod
    def from_mask(cls, mask: Array, block: Block = (32, 32), shape: Sides | None = None) -> Self:
        """From flags [R, C], or [G, R, C] for groups. `shape` defaults to mask times block."""
        flags = as_numpy(mask, "mask")
        return cls(
            _core.Pattern.from_mask(
                np.ravel(flags != 0).view(np.uint8),
                flags.shape,
                arguments.block_sides(block),
                None if shape is None else arguments.sides(shape, "shape"),
            )
        )

    @classmethod
    def from_bsr(
        cls,
        indptr: ArrayLike,
        indices: ArrayLike,
        block: Block,
        shape: Sides,
        groups: int | None = None,
    ) -> Self:
        """From compressed block rows, each sorted and free of repeats. The arrays are copied."""
        return cls(
            _core.Pattern.from_bsr(
                arguments.index_array(indptr, np.int64, "indptr"),
                arguments.index_array(indices, np.int32, "indices"),
                arguments.block_sides(block),
                arguments.sides(shape, "shape"),
                arguments.optional_integer(groups, "groups"),
            )
        )

    @classmethod
    def random(
        cls, shape: Sides, block: Block, density: float, seed: int = 0, groups: int | None = None
    ) -> Self:
        """The nearest whole number of blocks to `density` in each group, placed uniformly."""
        return cls(
            _core.Pattern.random(
                arguments.sides(shape, "shape"),
                arguments.block_sides(block),
                arguments.real(density, "density"),
                arguments.integer(seed, "seed"),
                arguments.optional_integer(groups, "groups"),
            )
        )

    @untraced_property
    def shape(self) -> Sides:
        """Rows and columns of one group, in elements."""
        return self._core.shape

    @untraced_property
    def block(self) -> Sides:
        return self._core.block

    @untraced_property
    def groups(self) -> int | None:
        return self._core.groups

    @untraced_property
    def num_blocks(self) -> int:
        return self._core.num_blocks

    @untraced_property
    def density(self) -> float:
        """The share of blocks that are stored."""
        return self._core.density

    @property
    def indptr(self) -> NDArray[np.int64]:
        return self._core.indptr

    @property
    def indices(self) -> NDArray[np.int32]:
        return self._core.indices

    @untraced_property
    def _indices(self) -> "Indices":
        """As PyTorch's operators take it. A compiled graph takes its inputs from attributes."""
        from tilemul._torch_ops import indices

        return indices.indices_of(self._core)

    @untraced_property
    def _digest(self) -> str:
        """A string, because torch.compile would turn a changing integer into a symbol."""
        return f"{self._core.hash:x} {self!r}"

    def to_mask(self) -> NDArray[np.bool_]:
        grid = self._core.grid
        return (
            self._core.to_mask()
            .view(np.bool_)
            .reshape(grid if self.groups is None else (self.groups, *grid))
        )

    def __or__(self, other: "Pattern") -> "Pattern":
        if not isinstance(other, Pattern):
            return NotImplemented
        return Pattern(self._core.union(other._core))

    def __and__(self, other: "Pattern") -> "Pattern":
        if not isinstance(other, Pattern):
            return NotImplemented
        return Pattern(self._core.intersection(other._core))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pattern):
            return NotImplemented
        if self is other:
            return True
        return self._digest == other._digest if is_traced() else self._core.equals(other._core)

    def __hash__(self) -> int:
        return self._core.hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bsr, (self.indptr, self.indices, self.block, self.shape, self.groups)

    def __repr__(self) -> str:
        groups = "" if self.groups is None else f", groups={self.groups}"
        return (
            f"Pattern(shape={self.shape}, block={self.block}{groups}, num_blocks={self.num_blocks})"
        )
