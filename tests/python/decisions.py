"""What the compiler decides for a program, as `tilewright explain` would say."""

import re

from tilewright._kernel import JITKernel
from tilewright._options import make_options

SIM90 = "sim -arch=sm_90a"
FEATURES = re.compile(
    "(no )?(TMA|cp.async|gather by the producer|warp specialization|software pipelining|ping-pong|"
    "split-K|stream-K|a padded grid|persistent blocks|multicast|mask splitting|a wider block): "
)


def decisions(program, target=SIM90):
    options = make_options(None, None, program.attrs)
    options.explains = True
    notes = JITKernel(program, None, target=target, _options=options)._explanation()
    return [note for note, *_ in notes if FEATURES.match(note)]
