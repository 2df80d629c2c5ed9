"""SciPy's functions, and libraries that take its arrays, give the same for a BlockMatrix."""

import io
import warnings

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sl
from scipy.sparse import csgraph

import tilemul as tm

N = 60
LINE = sp.diags_array([-1.0, 2.5, -1], offsets=[-1, 0, 1], shape=(N // 3, N // 3))
SYMMETRIC = sp.csr_array(sp.kron(LINE, np.eye(3) + 0.25) + sp.diags_array(np.arange(N) / 9))
GENERAL = sp.csr_array(SYMMETRIC + 0.3 * sp.eye_array(N, k=7))
HERMITIAN = sp.csr_array(SYMMETRIC + 0.3j * (sp.eye_array(N, k=7) - sp.eye_array(N, k=-7)))
COMPLEX = sp.csr_array(GENERAL + 0.4j * sp.eye_array(N, k=-2))
B = np.cos(np.arange(N))
COLUMNS = np.random.default_rng(0).standard_normal((N, 3))
SOLVERS = "bicg", "bicgstab", "cgs", "gcrotmk", "gmres", "lgmres", "qmr", "tfqmr"
pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


def solver(name, matrix=GENERAL, b=B):
    return matrix, lambda a: getattr(sl, name)(a, b, rtol=1e-11)[0]


def one_norm(a):
    np.random.seed(0)
    return sl.onenormest(a)


OF_OPERATORS = {
    **{name: solver(name) for name in SOLVERS},
    "cg": solver("cg", SYMMETRIC),
    "cg, complex": solver("cg", SYMMETRIC, B + 1j),
    "cg, preconditioned": (SYMMETRIC, lambda a: sl.cg(SYMMETRIC, B, M=a, rtol=1e-11)[0]),
    **{f"{name}, complex": solver(name, COMPLEX, B + 1j) for name in SOLVERS},
    "cg, Hermitian": solver("cg", HERMITIAN),
    "lsqr, complex": (
        COMPLEX[:, :40],
        lambda a: sl.lsqr(a, B + 1j, atol=1e-13, btol=1e-13, iter_lim=300)[0],
    ),
    "eigsh, Hermitian": (HERMITIAN, lambda a: np.sort(sl.eigsh(a, 3, v0=B)[0])),
    "svds, complex": (COMPLEX[:, :40], lambda a: sl.svds(a, 3, rng=0)[1]),
    "aslinearoperator, complex": (COMPLEX, lambda a: sl.aslinearoperator(a).H @ COLUMNS),
    "minres": solver("minres", SYMMETRIC),
    "lsqr": (GENERAL[:, :40], lambda a: sl.lsqr(a, B, atol=1e-13, btol=1e-13, iter_lim=300)[0]),
    "lsmr": (GENERAL[:, :40], lambda a: sl.lsmr(a, B, atol=1e-13, btol=1e-13, maxiter=300)[0]),
    "eigs": (GENERAL, lambda a: np.sort(abs(sl.eigs(a, 3, v0=B)[0]))),
    "eigsh": (SYMMETRIC, lambda a: sl.eigsh(a, 3, v0=B)[0]),
    "lobpcg": (SYMMETRIC, lambda a: sl.lobpcg(a, COLUMNS.copy(), tol=1e-6, maxiter=300)[0]),
    "svds": (GENERAL[:, :40], lambda a: sl.svds(a, 3, rng=0)[1]),
    "svds, propack": (GENERAL, lambda a: sl.svds(a, 3, solver="propack", maxiter=N, rng=0)[1]),
    "onenormest": (GENERAL, one_norm),
    "aslinearoperator": (
        GENERAL,
        lambda a: (2 * sl.aslinearoperator(a).H @ sl.aslinearoperator(a)) @ COLUMNS,
    ),
    "funm_multiply_krylov": (
        GENERAL,
        lambda a: sl.funm_multiply_krylov(scipy.linalg.expm, a, B, t=0.1),
    ),
}
OF_MATRICES = {
    "eigsh, shifted": (SYMMETRIC, lambda a: sl.eigsh(a, 3, sigma=0.1, v0=B)[0]),
    "eigsh, with a mass": (SYMMETRIC, lambda a: sl.eigsh(a @ a, 3, M=a, sigma=0.1, v0=B)[0]),
    "eigs, shifted": (GENERAL, lambda a: np.sort(abs(sl.eigs(a, 3, sigma=0.1, v0=B)[0]))),
    "expm": (GENERAL, sl.expm),
    "expm_multiply": (GENERAL, lambda a: sl.expm_multiply(-a, COLUMNS)),
    "expm_multiply, long": (GENERAL, lambda a: sl.expm_multiply(-9 * a, B, 0, 1, 3)),
    "expm_multiply, complex": (SYMMETRIC, lambda a: sl.expm_multiply(-1j * a, B)),
    "expm_multiply, Hermitian": (HERMITIAN, lambda a: sl.expm_multiply(-9j * a, B, 0, 1, 3)),
    "spsolve, complex": (COMPLEX, lambda a: sl.spsolve(a, B)),
    "norm, complex": (COMPLEX, lambda a: [sl.norm(a, order) for order in (None, 1, np.inf)]),
    "inv": (GENERAL, sl.inv),
    "matrix_power": (GENERAL, lambda a: sl.matrix_power(a, 3)),
    "norm": (GENERAL, lambda a: [sl.norm(a, order) for order in (None, 1, np.inf)]),
    "spsolve": (GENERAL, lambda a: sl.spsolve(a, B)),
    "spsolve, sparse right side": (GENERAL, lambda a: sl.spsolve(SYMMETRIC, a)),
    "splu": (GENERAL, lambda a: sl.splu(a).solve(B)),
    "spilu": (GENERAL, lambda a: sl.spilu(a).solve(B)),
    "factorized": (GENERAL, lambda a: sl.factorized(a)(B)),
    "spsolve_triangular": (sp.tril(GENERAL), lambda a: sl.spsolve_triangular(a, B)),
    "is_sptriangular": (sp.tril(GENERAL), sl.is_sptriangular),
    "spbandwidth": (GENERAL, sl.spbandwidth),
    **{
        f"{form}_array": (GENERAL, getattr(sp, f"{form}_array"))
        for form in ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]
    },
    "csr_matrix": (GENERAL, sp.csr_matrix),
    "kron": (GENERAL, lambda a: sp.kron(LINE, a) + sp.kron(a, LINE)),
    "stacks": (GENERAL, lambda a: sp.hstack([a, GENERAL]) + sp.vstack([a, a]).T),
    "block_array": (GENERAL, lambda a: sp.block_array([[a, a.T], [a, None]])),
    "block_diag": (GENERAL, lambda a: sp.block_diag([a, a])),
    "triu": (GENERAL, sp.triu),
    "find": (GENERAL, sp.find),
    "connected_components": (sp.eye_array(N, k=3), lambda a: csgraph.connected_components(a)[1]),
    "dijkstra": (abs(GENERAL), csgraph.dijkstra),
    "laplacian": (abs(SYMMETRIC), csgraph.laplacian),
    "minimum_spanning_tree": (abs(GENERAL), csgraph.minimum_spanning_tree),
}


def exactly(matrix):
    """In blocks that are partial and ragged."""
    pattern = tm.Pattern.from_elements(matrix, 7)
    return tm.BlockMatrix.from_scipy(matrix, 7).with_pattern(pattern)


def assert_agrees(function, matrix, ours):
    results = function(ours), function(sp.csr_array(matrix))
    result, expected = (each.toarray() if sp.issparse(each) else each for each in results)
    # Iterations stop within 1e-11 of a system whose condition is under 100.
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-8 * np.max(np.abs(expected)))


@pytest.mark.parametrize("form", ["matrix", "transposed", "bound"])
@pytest.mark.parametrize("name", OF_OPERATORS)
def test_what_takes_an_operator(name, form):
    if name == "funm_multiply_krylov":
        pytest.importorskip("scipy", minversion="1.17")
    matrix, function = OF_OPERATORS[name]
    ours = exactly(matrix.T).T if form == "transposed" else exactly(matrix)
    assert_agrees(function, matrix, ours.bind() if form == "bound" else ours)


@pytest.mark.parametrize("name", OF_MATRICES)
def test_what_takes_a_sparse_array(name):
    matrix, function = OF_MATRICES[name]
    assert_agrees(function, matrix, exactly(matrix))
    assert_agrees(function, matrix, exactly(matrix.T).T)


def test_no_function_of_linalg_is_left_out():
    tested = {name.split(",")[0] for name in OF_OPERATORS | OF_MATRICES}
    functions = {name for name in sl.__all__ if callable(getattr(sl, name)) and name.islower()}
    assert functions - tested == {"use_solver"}


def test_what_insists_on_scipys_arrays_points_to_them():
    w = exactly(GENERAL)
    for function in (
        lambda: scipy.io.mmwrite(io.BytesIO(), w),
        lambda: GENERAL @ w.bind(),
    ):
        with pytest.raises(TypeError, match="to_scipy"):
            function()


def test_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn import cluster, decomposition, linear_model, metrics, preprocessing

    for function in (
        lambda a: linear_model.Ridge(tol=1e-12).fit(a, B).predict(a),
        lambda a: linear_model.LogisticRegression().fit(a, B > 0).predict(a),
        lambda a: decomposition.TruncatedSVD(2, random_state=0).fit_transform(a),
        lambda a: cluster.KMeans(2, random_state=0).fit(a).inertia_,
        lambda a: preprocessing.StandardScaler(with_mean=False).fit_transform(a),
        preprocessing.normalize,
        metrics.pairwise.cosine_similarity,
    ):
        assert_agrees(function, GENERAL, exactly(GENERAL))


def test_pyamg():
    pyamg = pytest.importorskip("pyamg")
    with warnings.catch_warnings(action="ignore"):
        for build in pyamg.smoothed_aggregation_solver, pyamg.ruge_stuben_solver:
            solution = build(exactly(SYMMETRIC)).solve(B, tol=1e-11, accel="cg")
            np.testing.assert_allclose(SYMMETRIC @ solution, B, atol=1e-9)
