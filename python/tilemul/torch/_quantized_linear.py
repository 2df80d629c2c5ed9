"""A linear layer whose weight is block-sparse and in int8."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from tilemul._base import arguments, dtypes
from tilemul._core import ArgumentError, DeviceError, DTypeError, Error, PatternError, ShapeError
from tilemul._interop import compat
from tilemul._pattern import Pattern
from tilemul._quantized import QuantizedMatrix
from tilemul.torch._compressed_linear import CompressedLinear, subclass_of
from tilemul.torch._linear import PLACEHOLDER_SHAPE, is_placeholder
from tilemul.torch._quantized_weight import product, refuse_write, weight_of
from tilemul.torch._structure import ENTRIES, INDEX_ENTRIES, Structure, saved_pattern

INT8_ENTRIES = (*ENTRIES, "values", "scales", "weight")


def saved_matrix(entries: Mapping[str, Tensor]) -> QuantizedMatrix:
    """Builds the int8 matrix from a layer's entries in a state dict."""
    if "scales" not in entries:
        raise DTypeError(
            "the state dict has no scales; if it is in floats, load it before quantize_"
        )
    if missing := [key for key in (*INDEX_ENTRIES, "values") if key not in entries]:
        raise PatternError(f"the state dict has only a part of it, without {missing[0]!r}")
    return QuantizedMatrix(saved_pattern(entries), entries["values"].cpu(), entries["scales"].cpu())


class QuantizedLinear(CompressedLinear):
    """An `nn.Linear` with an int8 weight, for the CPU. It computes `x @ matrix.T + bias`.

    The input may have any float type, and the result has the same. Gradients reach the input and
    `bias`, which is the only parameter. The matrix is part of the state dict, so loading a state
    dict replaces the matrix. To convert a whole model, use `quantize_`.

    Args:
        matrix: The weight, of shape `(out_features, in_features)`.
        bias: `[out_features]`, which is copied, or None for no bias.
        dtype: The type of `bias` and of `weight`. By default it is the bias's own, or float32.

    Raises:
        PatternError: The matrix is transposed or has groups.
        ShapeError: `bias` has the wrong shape.

    Examples:
        >>> import torch
        >>> from tilemul.torch import QuantizedLinear
        >>> matrix = tm.BlockMatrix.from_dense(np.ones((8, 16)), block=4).quantize()
        >>> QuantizedLinear(matrix, bias=torch.zeros(8))(torch.ones(3, 16)).shape
        torch.Size([3, 8])
    """

    matrix: QuantizedMatrix
    """The int8 weight. To change it, assign another matrix of the same shape."""
    _dtype: torch.dtype

    def __init__(
        self, matrix: QuantizedMatrix, bias: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = arguments.instance(
            matrix, QuantizedMatrix, "matrix"
        ).shape
        if bias is not None and arguments.instance(bias, Tensor, "bias").shape != matrix.shape[:1]:
            raise ShapeError(f"bias has shape {tuple(bias.shape)}; expected {matrix.shape[:1]}")
        self.matrix = matrix
        default = torch.float32 if bias is None else bias.dtype
        self._dtype = getattr(torch, dtypes.real_name(dtype or default))
        self.register_parameter(
            "bias", None if bias is None else nn.Parameter(bias.detach().to(self._dtype, copy=True))
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_write()
        if name == "matrix":
            self._check_fits(arguments.instance(value, QuantizedMatrix, "matrix"))
            self._thaw()
        super().__setattr__(name, value)

    def _check_fits(self, matrix: QuantizedMatrix) -> None:
        if matrix.is_transposed or matrix.pattern.groups is not None:
            raise PatternError(f"the matrix is {matrix}; a layer takes no transpose and no groups")
        if matrix.shape != (shape := (self.out_features, self.in_features)):
            raise ShapeError(f"the layer has shape {shape}, but the matrix {matrix.shape}")

    @property
    def weight(self) -> Any:  # type: ignore[override]
        """The weight as a read-only tensor, `[out_features, in_features]`.

        `x @ weight.T` and `F.linear` stay in int8. Any other function gets a dequantised copy.
        """
        return compat.never_traced(weight_of, self.matrix, self._dtype)

    def reset_parameters(self) -> None:
        """Raises an error, since int8 weights can only come from trained ones."""
        refuse_write()

    def forward(self, input: Tensor) -> Tensor:
        """Maps `[..., in_features]` to `[..., out_features]`."""
        if (frozen := self._frozen_result(input)) is not None:
            return frozen
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise ArgumentError("an int8 layer cannot be exported or traced; call densify_ first")
        output: Tensor = compat.never_traced(self._product, input)
        return output

    def _product(self, input: Tensor) -> Tensor:
        if not arguments.instance(input, Tensor, "the input").is_floating_point():
            raise DTypeError(f"the input has dtype {input.dtype}; expected floats")
        return product(input, self.matrix.T, self.bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        probe = fn(torch.empty(0, dtype=self._dtype, device="cpu"))
        if not (probe.is_cpu or probe.is_meta):
            raise DeviceError(f"an int8 layer runs on the CPU alone; for {probe.device}, densify_")
        self._dtype = probe.dtype
        self._thaw()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        entries = Structure(self.matrix.pattern).entries(torch.device("cpu")) | {
            "values": torch.tensor(self.matrix.values, device="cpu"),
            "scales": torch.tensor(self.matrix.scales, device="cpu"),
            "weight": torch.zeros(PLACEHOLDER_SHAPE, dtype=self._dtype, device="cpu"),
        }
        destination.update({prefix + key: each for key, each in entries.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        given = {k: state_dict.pop(prefix + k) for k in INT8_ENTRIES if prefix + k in state_dict}
        metadata, _, missing, _, errors = others
        self._thaw()
        try:
            if given:
                self.matrix = saved_matrix(given)
            else:
                missing.extend(prefix + key for key in (*INDEX_ENTRIES, "values", "scales"))
        except Error as error:
            errors.append(f"the int8 layer {prefix.rstrip('.')!r}: {error}")
            return
        if metadata.get("assign_to_params_buffers") and is_placeholder(given.get("weight")):
            self._dtype = given["weight"].dtype
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _stored_pattern(self) -> Pattern:
        return self.matrix.pattern


def quantized_class(dense: type) -> type[QuantizedLinear]:
    return subclass_of(QuantizedLinear, _blank_quantized_layer, dense)


def _blank_quantized_layer(dense: type) -> QuantizedLinear:
    return object.__new__(quantized_class(dense))
