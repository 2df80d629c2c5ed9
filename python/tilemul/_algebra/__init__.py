"""SciPy's interface of a sparse array, and the product of two sparse matrices."""
