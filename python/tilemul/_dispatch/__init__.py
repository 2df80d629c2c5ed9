"""Sends products of tensors to PyTorch's operators, and all others straight to the core."""
