"""Making up tensors, and comparing them."""

from tilewright._compare import torch_assert_close
from tilewright._supply import TensorSupplyType, get_tensor_supply

__all__ = ["TensorSupplyType", "get_tensor_supply", "torch_assert_close"]
