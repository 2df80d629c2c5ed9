"""The public functions that take or make a BlockMatrix, beside `matmul`."""
