"""A differential fuzzer: random tile programs on each target, against their meaning in NumPy."""
