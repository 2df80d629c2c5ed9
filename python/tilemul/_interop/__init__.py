"""Other libraries' arrays on their way to and from the core, and the one path of a call."""
