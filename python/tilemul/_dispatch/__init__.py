"""Products: through PyTorch's operators for tensors, and otherwise straight to the core."""
