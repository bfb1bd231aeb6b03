"""Importing this makes torch's tensors on the CPU pass for ones on the mock driver's GPU."""

import ctypes

import torch

from tilewright import _torch_tensors

CUDA, NAME = 2, b"dlpack_exchange_api"
Address = ctypes.c_void_p
Describe = ctypes.PYFUNCTYPE(ctypes.c_int, Address, ctypes.POINTER(ctypes.c_int))
FindStream = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(Address))


class Table(ctypes.Structure):
    _fields_ = (
        ("header", Address * 2),
        ("owning_functions", Address * 3),
        ("describe", Describe),
        ("find_stream", FindStream),
    )


open_capsule = ctypes.PYFUNCTYPE(Address, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, Address, ctypes.c_char_p, Address)(
    ("PyCapsule_New", ctypes.pythonapi)
)
real = Table.from_address(open_capsule(torch.Tensor.__dlpack_c_exchange_api__, NAME))
stream = 0


@Describe
def describe(tensor, words):
    status = real.describe(tensor, words)
    words[2], words[3] = CUDA, 0
    return status


@FindStream
def find_stream(kind, ordinal, found):
    found[0] = stream
    return 0


def empty(shape, strides=None, dtype=torch.float16):
    """On a multiple of 256 bytes, as a GPU's are."""
    memory = torch.empty(torch.Size(shape).numel() * dtype.itemsize + 256, dtype=torch.uint8)
    return memory[-memory.data_ptr() % 256 :][: len(memory) - 256].view(dtype).view(shape)


table = Table(real.header, describe=describe, find_stream=find_stream)
torch.Tensor.__dlpack_c_exchange_api__ = make_capsule(ctypes.addressof(table), NAME, None)
current_gpu = ctypes.CFUNCTYPE(ctypes.c_int8)(lambda: 0)
_torch_tensors.makers = lambda kind: (torch, empty, empty, ctypes.cast(current_gpu, Address).value)
