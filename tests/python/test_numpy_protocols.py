"""NumPy gives a sparse object's own answer, or says how to get an array."""

import numpy as np
import pytest
import scipy.sparse.linalg

import tilemul as tm
from helpers import assert_product, normal, random_matrix

W = random_matrix((6, 8), 2)
CALLS = {
    "asarray": np.asarray,
    "array of floats": lambda w: np.array(w, float),
    "in a list": lambda w: np.array([w, w]),
    "size": np.size,
    "ndim": np.ndim,
    "count_nonzero": np.count_nonzero,
    "sum": np.sum,
    "any": np.any,
    "transpose": np.transpose,
    "zeros_like": np.zeros_like,
    "norm": np.linalg.norm,
    "array_equal": lambda w: np.array_equal(w, w),
    "allclose": lambda w: np.allclose(W.to_dense(), w),
    "dot": lambda w: np.dot(w, np.ones(8)),
    "where": lambda w: np.where(True, w, 0),
    "isnan": np.isnan,
    "plus": lambda w: W.to_dense() + w,
    "equals": lambda w: W.to_dense() == w,
    "save": lambda w: np.save("a.npy", w),
    "savez": lambda w: np.savez("a.npz", w=w),
    "savetxt": lambda w: np.savetxt("a.txt", w),
}
# test_algebra.py has a matrix's answers to these.
ANSWERED = "ndim", "sum", "transpose", "plus", "equals"
OBJECTS = {"w": W, "w.T": W.T, "p": W.pattern, "bound": W.bind()}
REFUSED = [
    (name, call) for name in OBJECTS for call in CALLS if name[0] != "w" or call not in ANSWERED
]


@pytest.mark.parametrize(("name", "call"), REFUSED)
def test_numpy_is_told_of_to_dense(name, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TypeError, match="to_dense"):
        CALLS[call](OBJECTS[name])
    assert not list(tmp_path.iterdir())


def test_numpy_still_answers_what_needs_no_values_and_multiplies():
    assert (np.shape(W.T), np.result_type(W, np.float16)) == ((8, 6), np.float32)
    assert not np.iscomplexobj(W)
    x = normal((6, 6))
    for result in x @ W, np.matmul(x, W):
        assert_product(result, x, W)
    assert_product(np.matmul(W.T, x), W.T, x)
    # CuPy leaves its `@` to an operand only if it finds this.
    assert W.__array_ufunc__ is None


@pytest.mark.parametrize("bind", [False, True])
def test_scipy_takes_an_operator(bind):
    dense = np.diag(np.arange(1.0, 31)) + 0.01
    w, b = tm.BlockMatrix.from_dense(dense, 3), np.ones(30)
    a = w.bind() if bind else w
    solvers = scipy.sparse.linalg
    for solve in solvers.cg, solvers.gmres, solvers.bicg, solvers.minres:
        np.testing.assert_allclose(solve(a, b, rtol=1e-12)[0], np.linalg.solve(dense, b), rtol=1e-8)
    largest = np.linalg.eigvalsh(dense)[-1]
    assert solvers.eigsh(a, 1, v0=b)[0] == pytest.approx(largest)
    assert solvers.svds(a, 1, v0=b)[1] == pytest.approx(largest)
