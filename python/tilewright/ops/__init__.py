"""Ready kernels, written in the tile language. docs/ops.md describes them."""

__all__: list[str] = []
