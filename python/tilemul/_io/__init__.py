"""Reading and writing matrices."""
