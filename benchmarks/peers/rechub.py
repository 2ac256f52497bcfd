"""torch-rechub's PLE with the layers of the reference model, as shipped and tuned."""

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.multi_task.ple import CGC, PLE
from torch_rechub.trainers import MTLTrainer

from trainers.settings import ModelSettings

# Ids `[B, F]`, dense inputs `[B, N]` and labels `[B, T]`.
Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


def _model(settings: ModelSettings, sizes: Sequence[int], example: Batch) -> PLE:
    dense, tasks = example[1].shape[1], example[2].shape[1]
    fields = [SparseFeature(f"f{j}", n + 1, settings.embedding_size) for j, n in enumerate(sizes)]
    first, last = settings.expert_layers
    experts = (settings.task_experts, settings.shared_experts)
    model = PLE(
        [*fields, DenseFeature("dense", dense)],
        ["classification"] * tasks,
        2,
        *experts,
        {"dims": [last]},
        [{"dims": [settings.tower]}] * tasks,
    )
    # Its constructor gives every level the same size.
    model.cgc_layers[0] = CGC(1, 2, tasks, *experts, model.input_dims, {"dims": [first]})
    model.cgc_layers[1] = CGC(1, 1, tasks, *experts, first, {"dims": [last]})
    return model


def _named(ids: torch.Tensor, dense: torch.Tensor) -> dict[str, torch.Tensor]:
    return {f"f{j}": column for j, column in enumerate(ids)} | {"dense": dense}


def _tensors(batch: Batch) -> list[torch.Tensor]:
    ids, dense, labels = batch
    return [torch.from_numpy(a) for a in (ids.T.copy(), dense, labels.astype(np.float32))]


def as_shipped(
    settings: ModelSettings, sizes: Sequence[int], batches: Sequence[Batch], device: torch.device
) -> Callable[[], Any]:
    """Its own training loop, over batches that are already collated."""
    model = _model(settings, sizes, batches[0])
    trainer = MTLTrainer(model, model.task_types, device=str(device))
    ready = [(_named(ids, dense), labels) for ids, dense, labels in map(_tensors, batches)]

    def epoch() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            trainer.train_one_epoch(ready)

    return epoch


def tuned(
    settings: ModelSettings,
    sizes: Sequence[int],
    batches: Sequence[Batch],
    device: torch.device,
    sparse: bool,
) -> Callable[[], Any]:
    """With no batch norm, fused Adam, pinned batches, and no loss read back."""
    model = _model(settings, sizes, batches[0]).to(device)
    for layers in [each for each in model.modules() if isinstance(each, nn.Sequential)]:
        for index in reversed(range(len(layers))):
            if isinstance(layers[index], nn.BatchNorm1d | nn.Dropout):
                del layers[index]
    tables = list(model.embedding.embed_dict.values()) if sparse else []
    for table in tables:
        table.sparse = True
    rest = [p for p in model.parameters() if all(p is not table.weight for table in tables)]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, fused=True)]
    optimisers += [torch.optim.Adagrad([table.weight for table in tables])] if sparse else []
    ready = [_tensors(batch) for batch in batches]
    if device.type == "cuda":
        ready = [[tensor.pin_memory() for tensor in batch] for batch in ready]

    def epoch() -> None:
        for batch in ready:
            ids, dense, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
            model.zero_grad()
            nn.functional.binary_cross_entropy(model(_named(ids, dense)), labels).backward()
            for optimiser in optimisers:
                optimiser.step()

    return epoch
