"""Which elements of a matrix exist, and which blocks store them."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilemul._base import _core, arguments
from tilemul._base.arguments import Block, Keep, Sides
from tilemul._base.not_an_array import NotAnArray
from tilemul._interop import sparse_formats
from tilemul._interop.arrays import as_numpy
from tilemul._interop.call import Array
from tilemul._interop.tensors import is_traced, untraced_property

if TYPE_CHECKING:
    from tilemul._torch_ops.indices import Indices


class Pattern(NotAnArray):
    """The structure of a sparse matrix: which elements exist, and which blocks store them.

    The matrix is cut into a grid of equal blocks, and only some of them are stored. A stored block
    is *whole*, or *partial* if only some of its elements exist. An element outside the pattern is
    *absent*, and takes part in no computation. The sides of the matrix need not be multiples of the
    block.

    A pattern with G *groups* describes a stack of G matrices of one shape, each with its own
    blocks, such as one for each attention head. Blocks are numbered row by row, group after group.

    Make a pattern with `from_elements`, `from_mask`, `from_bsr` or `random`. It is immutable, and
    is compared and hashed by content. `p | q` and `p & q` give the union and the intersection of
    two patterns that have the same shape, block and groups.

    Examples:
        >>> p = tm.Pattern.from_mask([[1, 0], [1, 1]], block=4)
        >>> p
        Pattern(shape=(8, 8), block=(4, 4), num_blocks=3)
        >>> p.density, p.nnz
        (0.75, 48)
    """

    __slots__ = ("__weakref__", "_core", "_triangles")
    _TO_ARRAY = "use to_elements(), to_mask() for its blocks, or to_dense() of a matrix on it"

    def __init__(self, core: _core.Pattern) -> None:
        if not isinstance(core, _core.Pattern):
            raise _core.ArgumentError(
                "make a Pattern with from_elements, from_mask, from_bsr or random"
            )
        self._core = core
        self._triangles: dict[str, Pattern] = {}

    @classmethod
    def from_elements(cls, mask: Any, block: Block = (32, 32)) -> Self:
        """Makes the pattern that has exactly the given elements, in partial blocks where needed.

        Args:
            mask: Booleans, `[rows, cols]` or `[groups, rows, cols]`, that are true where an element
                exists. Or a SciPy sparse matrix, whose stored entries count, explicit zeros
                included.
            block: The side of a square block, or `(rows, cols)`. Each side is from 1 to 1,024.

        Returns:
            A pattern of the mask's shape.

        Raises:
            DTypeError: `mask` is an array of something other than booleans.
            ShapeError: `mask` has neither two nor three axes, or `block` is out of range.

        Examples:
            >>> tm.Pattern.from_elements(np.eye(4, dtype=bool), block=2)
            Pattern(shape=(4, 4), block=(2, 2), num_blocks=2, nnz=4)
        """
        sides = arguments.block_sides(block)
        if sparse_formats.is_scipy(mask):
            return cls(_core.Pattern.from_entries(sparse_formats.places_of(mask), sides))
        flags = as_numpy(mask, "mask")
        if flags.dtype != np.bool_:
            raise _core.DTypeError(
                f"mask has dtype {flags.dtype}; expected booleans, such as mask != 0, or a SciPy "
                "matrix"
            )
        return cls(_core.Pattern.from_flags(flags, sides))

    @classmethod
    def from_mask(cls, mask: Array, block: Block = (32, 32), shape: Sides | None = None) -> Self:
        """Makes a pattern of whole blocks, from one flag for each block.

        Args:
            mask: `[R, C]` or `[groups, R, C]`, for a grid of R by C blocks. A block is stored if
                its flag is not zero.
            block: The side of a square block, or `(rows, cols)`. Each side is from 1 to 1,024.
            shape: The matrix's `(rows, cols)` in elements, if it ends inside the last block row or
                column. By default it fills the grid.

        Returns:
            A pattern with one block for each flag that is set.

        Raises:
            ShapeError: `mask` has neither two nor three axes, `shape` needs another grid, or
                `block` is out of range.

        Examples:
            >>> tm.Pattern.from_mask([[1, 0], [0, 1]], block=4, shape=(7, 8))
            Pattern(shape=(7, 8), block=(4, 4), num_blocks=2)
        """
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
        """Makes a pattern of whole blocks, from index arrays in block sparse row (BSR) format.

        The arrays are copied.

        Args:
            indptr: `[block rows + 1]`, counting the block rows of all groups. Block row `i` has the
                blocks from `indptr[i]` up to `indptr[i + 1]`.
            indices: `[num_blocks]`, the block column of each block. Within a block row they must
                ascend, without repeats.
            block: The side of a square block, or `(rows, cols)`. Each side is from 1 to 1,024.
            shape: The `(rows, cols)` of one group, in elements.
            groups: The number of groups, or None for a single matrix.

        Returns:
            A pattern with those blocks, in the same order.

        Raises:
            PatternError: The arrays do not fit the shape, or a block row is not sorted.
            ShapeError: `shape` or `block` is out of range.

        Examples:
            >>> p = tm.Pattern.from_bsr([0, 1, 3], [1, 0, 1], block=2, shape=(4, 4))
            >>> p.to_mask().tolist()
            [[False, True], [True, True]]
        """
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
        """Makes a pattern of whole blocks, placed uniformly at random.

        Args:
            shape: The `(rows, cols)` of one group, in elements.
            block: The side of a square block, or `(rows, cols)`. Each side is from 1 to 1,024.
            density: The share of the blocks to store in each group, from 0 to 1. It is rounded to
                the nearest whole number of blocks.
            seed: The same seed gives the same pattern.
            groups: The number of groups, or None for a single matrix.

        Returns:
            The random pattern.

        Raises:
            ArgumentError: `density` is not from 0 to 1.
            ShapeError: `shape` or `block` is out of range.

        Examples:
            >>> tm.Pattern.random((64, 64), block=16, density=0.25)
            Pattern(shape=(64, 64), block=(16, 16), num_blocks=4)
        """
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
        """The `(rows, cols)` of the matrix, or of one group, in elements."""
        return self._core.shape

    @untraced_property
    def block(self) -> Sides:
        """The `(rows, cols)` of one block."""
        return self._core.block

    @untraced_property
    def groups(self) -> int | None:
        """The number of stacked matrices, or None for a single matrix."""
        return self._core.groups

    @untraced_property
    def num_blocks(self) -> int:
        """The number of stored blocks, in all groups."""
        return self._core.num_blocks

    @untraced_property
    def density(self) -> float:
        """The share of all blocks that are stored, from 0 to 1. A partial block counts in full."""
        return self._core.density

    @untraced_property
    def nnz(self) -> int:
        """The number of elements that exist, in all groups."""
        return self._core.nnz

    @property
    def indptr(self) -> NDArray[np.int64]:
        """Where each block row starts in `indices`, and where the last one ends. Read-only."""
        return self._core.indptr

    @property
    def indices(self) -> NDArray[np.int32]:
        """The block column of each stored block, `[num_blocks]`. Read-only."""
        return self._core.indices

    @untraced_property
    def _indices(self) -> "Indices":
        """The pattern as PyTorch's operators take it.

        This is a property because a compiled graph takes its inputs from attributes.
        """
        from tilemul._torch_ops import indices

        return indices.indices_of(self._core)

    @untraced_property
    def _digest(self) -> str:
        """Identifies the pattern. torch.compile would turn an integer hash into a symbol."""
        return f"{self._core.hash:x} {self!r}"

    @property
    def _masks(self) -> NDArray[np.uint8]:
        """The bit masks of the partial blocks, as files store them. Empty if all are whole."""
        return self._core.masks.view(np.uint8)

    def _with_masks(self, masks: NDArray[Any]) -> "Pattern":
        if masks.dtype != np.uint8 or masks.ndim != 1 or masks.size % 8:
            found = f"shape {masks.shape} and dtype {masks.dtype}"
            raise _core.PatternError(f"the masks have {found}; expected a multiple of 8 bytes")
        if not masks.size:
            return self.filled()
        return Pattern(self._core.with_masks(masks.copy().view(np.uint64)))

    def _triangle(self, keep: Keep) -> "Pattern":
        """The same blocks, with only the elements that `keep` leaves."""
        return self if keep is None else self._lower if keep == "lower" else self._upper

    def _cut(self, keep: str) -> "Pattern":
        found = self._triangles.get(keep)
        return found or self._triangles.setdefault(keep, Pattern(self._core.triangle(keep)))

    @untraced_property
    def _lower(self) -> "Pattern":
        return self._cut("lower")

    @untraced_property
    def _upper(self) -> "Pattern":
        return self._cut("upper")

    def _repeated(self, groups: int) -> "Pattern":
        """A pattern with `groups` groups, each of which has this pattern's blocks, made whole."""
        starts = self.indptr[:-1] + self.num_blocks * np.arange(groups)[:, None]
        indptr = np.append(starts, groups * self.num_blocks)
        return self.from_bsr(indptr, np.tile(self.indices, groups), self.block, self.shape, groups)

    def filled(self) -> "Pattern":
        """Returns a pattern with the same blocks, in which every partial block is made whole."""
        return Pattern(self._core.filled())

    def _shaped(self, flags: NDArray[np.uint8], sides: Sides) -> NDArray[np.bool_]:
        return flags.view(np.bool_).reshape(sides if self.groups is None else (self.groups, *sides))

    def to_mask(self) -> NDArray[np.bool_]:
        """Returns whether each block is stored, as `[(groups,) block rows, block columns]`."""
        return self._shaped(self._core.to_mask(), self._core.grid)

    def to_elements(self) -> NDArray[np.bool_]:
        """Returns whether each element exists, as `[(groups,) rows, cols]`."""
        return self._shaped(self._core.to_elements(), self.shape)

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
        blocks = self.indptr, self.indices, self.block, self.shape, self.groups
        return type(self).from_bsr, blocks, self._masks.tobytes() or None

    def __setstate__(self, masks: bytes) -> None:
        self._core = self._with_masks(np.frombuffer(masks, np.uint8))._core

    def __repr__(self) -> str:
        groups = "" if self.groups is None else f", groups={self.groups}"
        counts = f"num_blocks={self.num_blocks}"
        if self._core.masks.size:
            counts += f", nnz={self.nnz}"
        return f"Pattern(shape={self.shape}, block={self.block}{groups}, {counts})"
