"""Where a model lives: in NumPy's arrays, or in torch's tensors on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

Step = Callable[[], object]


class Host:
    def __init__(self, dtype: str = "float32") -> None:
        self.dtype = dtype

    def put(self, array: np.ndarray) -> np.ndarray:
        """A copy of the array, with its own dtype."""
        return array.copy()

    def stack(self, weights: Sequence[np.ndarray]) -> np.ndarray:
        """The weights one after another, in the model's dtype."""
        return np.concatenate([weight.astype(self.dtype) for weight in weights])

    def zeros(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, self.dtype)

    def record(self, step: Step) -> Step:
        """The quickest way to repeat a step that has already run once."""
        return step


class Gpu:
    """The same on a GPU."""

    def __init__(self, dtype: str = "bfloat16") -> None:
        import torch

        self._torch, self.dtype = torch, getattr(torch, dtype)

    def put(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array.cuda()
        if array.dtype == ml_dtypes.bfloat16:
            return self.put(array.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.tensor(array, device="cuda")

    def stack(self, weights: Sequence[Any]) -> Any:
        return self._torch.cat([self.put(weight).to(self.dtype) for weight in weights])

    def zeros(self, *shape: int) -> Any:
        return self._torch.zeros(shape, dtype=self.dtype, device="cuda")

    def record(self, step: Step) -> Step:
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph):
            step()

        def replay(owner: Step = step) -> None:
            """A graph has only the addresses of the step's tensors, so the step must be kept."""
            graph.replay()

        return replay
