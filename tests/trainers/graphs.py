"""CUDA graphs simulated on the CPU, so that the code around them is tested with no GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainers import launch


class RecordedGraph(TorchDispatchMode):
    """As on a GPU, a capture changes nothing, and a replay runs none of the captured Python: only
    its operations, on the same tensors and numbers.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for given, declared in zip(args, operation._schema.arguments, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(each.detach(), each.clone()) for each in tree_leaves(given)]
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, *_aliases((args, kwargs or {}, result))))
        return result

    def capture_begin(self, pool):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        with torch.inference_mode():
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)

    @torch.inference_mode()
    def replay(self):
        for operation, args, kwargs, result in self.operations:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _aliases(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def simulate_graphs(monkeypatch):
    def nothing(*_):
        pass

    stand_ins = {
        "CUDAGraph": RecordedGraph,
        "Event": lambda: SimpleNamespace(record=nothing, synchronize=nothing),
        **dict.fromkeys(("device", "stream"), nullcontext),
        **dict.fromkeys(("Stream", "synchronize", "graph_pool_handle"), nothing),
    }
    monkeypatch.setattr(launch, "cuda", SimpleNamespace(**stand_ins))
    monkeypatch.setattr(launch, "Direct", launch.Graphs)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
