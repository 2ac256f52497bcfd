"""Small simulated logs in which one thing is true, for tests of what the model learns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

START = 1_767_225_600_000
SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000


def write_log(path, shown, labels):
    """`shown` has the impressions' columns, and `labels` each task's (which rows, when)."""
    impressions = pa.table(shown | {"impression_id": np.arange(len(shown["ts"]))})
    parts = [impressions.append_column("type", pa.repeat("impression", len(impressions)))]
    for task, (chosen, ts) in labels.items():
        ids = impressions.select(["user_id", "item_id", "impression_id"]).filter(chosen)
        typed = ids.append_column("type", pa.repeat(task, len(ids)))
        parts.append(typed.append_column("ts", pa.array(ts[chosen])))
    log = pa.concat_tables(parts, promote_options="default")
    pq.write_table(log.filter(log["ts"].to_numpy() <= shown["ts"].max()), path)
    return path


def late_purchases(path, size, days, mean_delay, seed=0):
    """Half the items convert three times as well. Returns each impression's true purchase rate."""
    random = np.random.default_rng(seed)
    ts = START + np.sort(random.integers(0, days * DAY, size))
    item = random.integers(0, 100, size)
    conversion = np.where(item % 2, 0.45, 0.15)
    click = random.random(size) < 0.3
    buy = click & (random.random(size) < conversion)
    delay = np.minimum(random.exponential(mean_delay, size), 70 * HOUR).astype(np.int64)
    shown = {"ts": ts, "user_id": random.integers(0, 2000, size), "item_id": item}
    clicked = ts + 5 * SECOND
    write_log(path, shown, {"click": (click, clicked), "purchase": (buy, clicked + delay)})
    return 0.3 * conversion


def favoured_items(path, size, seed=0, logged=True):
    """All items are equally good, but the even ones mostly get the slots that are seen."""
    random = np.random.default_rng(seed)
    ts = START + np.sort(random.integers(0, 6 * DAY, size))
    item = random.integers(0, 100, size)
    on_top = (random.random(size) < 0.85) == (item % 2 == 0)
    position = np.where(on_top, random.integers(1, 3, size), random.integers(6, 9, size))
    click = random.random(size) < 0.4 / position**0.8
    shown = {"ts": ts, "user_id": random.integers(0, 2000, size), "item_id": item}
    shown |= {"position": position} if logged else {}
    write_log(path, shown, {"click": (click, ts + 5 * SECOND)})
    return item
