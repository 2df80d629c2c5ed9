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
    """An immutable set of elements, stored in blocks, and compared and hashed by content.

    A block is whole, or partial: then a mask says which of its elements exist.
    Blocks lie in row-major mask order, group after group. Sides need not be multiples of the block.
    Make one with `from_elements`, `from_mask`, `from_bsr` or `random`.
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
        """Exactly the true elements of booleans [rows, cols], or [G, rows, cols] for groups.

        Of a SciPy matrix it takes the stored entries, explicit zeros included.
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

    @untraced_property
    def nnz(self) -> int:
        """The number of elements, in all groups."""
        return self._core.nnz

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

    @property
    def _masks(self) -> NDArray[np.uint8]:
        """As files hold them; empty if all blocks are whole."""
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
        """The same blocks, whole, in each of so many groups."""
        starts = self.indptr[:-1] + self.num_blocks * np.arange(groups)[:, None]
        indptr = np.append(starts, groups * self.num_blocks)
        return self.from_bsr(indptr, np.tile(self.indices, groups), self.block, self.shape, groups)

    def filled(self) -> "Pattern":
        """The same blocks, whole."""
        return Pattern(self._core.filled())

    def _shaped(self, flags: NDArray[np.uint8], sides: Sides) -> NDArray[np.bool_]:
        return flags.view(np.bool_).reshape(sides if self.groups is None else (self.groups, *sides))

    def to_mask(self) -> NDArray[np.bool_]:
        """A flag for each block."""
        return self._shaped(self._core.to_mask(), self._core.grid)

    def to_elements(self) -> NDArray[np.bool_]:
        """A flag for each element: [rows, cols], or [G, rows, cols]."""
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
