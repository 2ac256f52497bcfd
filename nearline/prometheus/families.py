"""Metrics whose values are read at the moment of a scrape."""

from collections.abc import Mapping
from typing import Any

from prometheus_client.core import Metric


def family(
    name: str, meaning: str, values: float | Mapping[Any, Any] | None, *labels: str
) -> Metric:
    """A counter if the name ends in `_total`, and else a gauge. `values` go by their labels,
    and one that is None is left out.
    """
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"nearline_{name.removesuffix('_total')}", meaning, kind)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        named = dict(zip(labels, key if isinstance(key, tuple) else (key,), strict=True))
        if value is not None:
            metric.add_sample(f"nearline_{name}", named, value)
    return metric
