"""The convolutions of two networks, beside cuDNN's fastest, in bfloat16 with channels last."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from products import Rows, normal
from timing import Run, check, compare, gpu_timer

from tilewright import ops

RESNET_50 = [
    (224, 3, 64, 7, 2),
    *((56, *rest) for rest in [(64, 64, 1, 1), (64, 64, 3, 1), (64, 256, 1, 1), (256, 64, 1, 1)]),
    *(
        layer
        for size, c in ((28, 128), (14, 256), (7, 512))
        for layer in (
            (2 * size, 2 * c, c, 1, 1),
            (2 * size, c, c, 3, 2),
            (2 * size, 2 * c, 4 * c, 1, 2),
            (size, c, 4 * c, 1, 1),
            (size, 4 * c, c, 1, 1),
            (size, c, c, 3, 1),
        )
    ),
]
"""An image's side, the channels that go in and come out, a filter's side, and the stride."""

U_NET = [
    (64, 4, 320, 3, 1),
    (64, 320, 4, 3, 1),
    *((64, c, 320, 3, 1) for c in (320, 640, 960)),
    *((32, c, 640, 3, 1) for c in (320, 640, 1280, 1920)),
    *((16, c, 1280, 3, 1) for c in (640, 1280, 2560)),
    *((8, c, 1280, 3, 1) for c in (1280, 2560)),
    *((size, c, c, 3, 2) for size, c in ((64, 320), (32, 640), (16, 1280))),
    *((size, 2 * c, c, 1, 1) for size, c in ((64, 320), (32, 640), (16, 1280))),
]
"""That of Stable Diffusion 1.5."""


class Layer(NamedTuple):
    batch: int
    size: int
    channels: int
    filters: int
    side: int
    stride: int

    def __str__(self) -> str:
        return "{0} x {1} x {1} x {2} to {3}, {4} x {4} by {5}".format(*self)

    def runs(self, has_gradients: bool) -> tuple[Run, Run]:
        """Ours and cuDNN's, which give lists of tensors with the channels last."""
        batch, size, channels, filters, side, stride = self
        x, weight = normal(batch, size, size, channels), normal(filters, side, side, channels)
        grad = normal(batch, *[-(-size // stride)] * 2, filters)
        theirs = [t.permute(0, 3, 1, 2) for t in (grad, x, weight)]
        sweep = {"stride": stride, "padding": side // 2}
        is_image = channels < 8  # It needs no gradient.

        def ours() -> list[torch.Tensor]:
            made = [ops.conv2d(x, weight, **sweep)]
            if has_gradients and not is_image:
                made.append(ops.conv2d_input_gradient(grad, weight, size, **sweep))
            if has_gradients:
                made.append(ops.conv2d_weight_gradient(grad, x, side, **sweep))
            return made

        def peer() -> list[torch.Tensor]:
            made = [torch.conv2d(*theirs[1:], **sweep)]
            if has_gradients:
                pairs = ([n, n] for n in (stride, side // 2, 1))
                made += torch.ops.aten.convolution_backward(
                    *theirs, None, *pairs, False, [0, 0], 1, [not is_image, True, False]
                )
            return [t.permute(0, 2, 3, 1) for t in made if t is not None]

        return ours, peer


def layers() -> list[Layer]:
    """Each network gets a random size of batch."""
    images, latents = 8 * random.randint(4, 16), random.randint(2, 8)
    return [Layer(images, *x) for x in RESNET_50] + [Layer(latents, *x) for x in U_NET]


def beside_cudnn(rounds: int, has_gradients: bool) -> Rows:
    torch.backends.cudnn.benchmark = True
    timer, drawn = gpu_timer(5), layers()
    with ThreadPoolExecutor() as pool:  # To compile on all cores.
        list(pool.map(lambda layer: len(layer.runs(has_gradients)[0]()), drawn))
    for layer in drawn:
        ours, peer = layer.runs(has_gradients)
        for result, expected in zip(ours(), peer(), strict=True):
            check(result.float(), expected.float(), 1e-2)
        yield str(layer), compare(ours, peer, timer, rounds)


forward = partial(beside_cudnn, has_gradients=False)
with_gradients = partial(beside_cudnn, has_gradients=True)
