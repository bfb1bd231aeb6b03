"""Host utilities, for tensors, devices and targets."""

from tilewright.utils import device, target, tensor

__all__ = ["device", "target", "tensor"]
