"""A differential fuzzer: random programs on each target, against their meaning in NumPy."""
