"""Questions about the hardware."""

from tilewright import _devices, _native

__all__ = ["get_current_device", "get_num_sms"]


def get_current_device() -> str:
    """Where kernels that name no target expect tensors, as torch names it: "cuda:0" or "cpu"."""
    return _devices.device_for(None)


def get_num_sms(device_id: int = 0) -> int:
    """The number of a GPU's SMs; without any GPU, that of the CPU target's threads."""
    if _native.has_gpu():
        return _devices.gpu(device_id).multiprocessors
    return _devices.cpu_threads()
