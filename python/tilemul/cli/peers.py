"""The other libraries that `bench` times, each in its best formats."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from tilemul._base.arguments import Sides
from tilemul._base.dtypes import NumPyArray

Contenders = dict[str, Callable[[], Any]]


def formats(csr: Any, block: Sides) -> dict[str, Any]:
    divides = csr.shape[0] % block[0] == 0 and csr.shape[1] % block[1] == 0
    if block == (1, 1) or not divides:
        return {"CSR": csr}
    blocked = csr.tobsr(block)
    blocked.sort_indices()
    return {"CSR": csr, "BSR": blocked}


def scipy_products(csr: Any, block: Sides, x: NumPyArray) -> Contenders:
    return {f"SciPy {name}": _product(matrix, x) for name, matrix in formats(csr, block).items()}


def dense_products(csr: Any, x: NumPyArray) -> Contenders:
    return {"NumPy dense": _product(csr.toarray(), x)}


def torch_products(csr: Any, block: Sides, x: NumPyArray) -> Contenders:
    """PyTorch's products in the formats that it accepts here, or none if it is not installed."""
    if find_spec("torch") is None:
        return {}
    import torch

    contenders: Contenders = {}
    for name, matrix in formats(csr, block).items():
        indptr, indices, values = map(
            torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)
        )
        layout = torch.sparse_csr if name == "CSR" else torch.sparse_bsr
        try:
            with warnings.catch_warnings(action="ignore"):
                tensor = torch.sparse_compressed_tensor(
                    indptr, indices, values, size=csr.shape, layout=layout, check_invariants=False
                )
                product = _product(tensor, torch.from_numpy(x))
                product()
        except RuntimeError:
            continue
        contenders[f"PyTorch {name}"] = product
    return contenders


def _product(matrix: Any, x: Any) -> Callable[[], Any]:
    return lambda: matrix @ x
