"""The Parquet files that hold a run's results. Only those that a checkpoint lists count."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from features.feed import DESCRIPTION
from stream.atomic import sync
from stream.events import ARCHIVE, REJECTED, EventLayout, field_column
from trainers.monitoring.census import tables as census
from trainers.monitoring.decay import tables as decay
from trainers.monitoring.drift import tables as drift
from trainers.monitoring.feeds import tables as feeds

# The table of raw records. `replay` passes over a folder of such a name: see `upkeep.mirror`.
RAW = "_events"
_ROW_GROUP, _GROUP_BYTES = 120_000, 64 << 20
_TIME = pa.timestamp("us")


def schemas(layout: EventLayout) -> dict[str, pa.Schema]:
    """`serial` names an impression throughout the run, and `labels` has a bit for each task."""
    text, number, whole = pa.string(), pa.float64(), pa.int64()
    event = {field.name: field for field in layout.schema}
    fields = [event[field_column(n)] for n in layout.fields.categorical + layout.fields.numeric]
    ids = [*(event[name] for name in DESCRIPTION[:3]), ("ts", _TIME)]
    served = [event[name] for name in DESCRIPTION[3:]]
    serial, labels, stage = ("serial", whole), ("labels", whole), ("stage", text)
    pseudo = [(f"pseudo_{task}", pa.float32()) for task in layout.tasks]
    scores = [(f"p_{task}", pa.float32()) for task in layout.tasks]
    counts = ["active_periods", "impressions", *(f"n_{task}" for task in layout.tasks)]
    columns = {
        "samples": [*ids, labels, stage, *pseudo, *served, *fields, serial],
        "corrections": [serial, ("known", _TIME), labels],
        "predictions": [("model", text), *ids, *scores, serial],
        "stages": [
            *[("period", _TIME), ("user_id", text), stage],
            *[(name, _TIME) for name in ("first_seen", "last_seen")],
            *[(name, pa.int32()) for name in counts],
            *pseudo,
            *[(name, pa.bool_()) for name in ("provisional", "complete")],
        ],
        "posteriors": [
            *[(name, text) for name in ("bandit", "machine", "arm")],
            *[(name, number) for name in ("trials", "successes", "alpha", "beta")],
        ],
        "set_aside": [("model", text), ("ts", _TIME), serial],
        "alerts": [
            ("ts", _TIME),
            *[(name, text) for name in ("kind", "detail", "id", "state", "subject")],
            ("since", _TIME),
        ],
        **measures(layout),
        "rejected": REJECTED,
        RAW: ARCHIVE,
    }
    return {name: pa.schema(each) for name, each in columns.items()}


def measures(layout: EventLayout) -> dict[str, list]:
    """The columns of the small tables in which the trainer sums the run up."""
    parts = (census, drift, decay, feeds)
    return {name: each for part in parts for name, each in part.columns(layout).items()}


class Lake:
    """Writes one part of each table at a time, from `begin` to `seal`."""

    def __init__(self, layout: EventLayout) -> None:
        self._schemas = schemas(layout)
        self._buffers: dict[str, list[pa.Table]] = {}
        self._writers: dict[str, tuple[Path, pq.ParquetWriter]] = {}

    def begin(self, folder: Path, part: str) -> None:
        """Rows go to `folder/<table>/<part>.parquet`, over whatever a crash left there."""
        self._folder, self._part = folder, part

    def write(self, name: str, rows: pa.RecordBatch | pa.Table, **constants: object) -> None:
        if not rows.num_rows:
            return
        schema = self._schemas[name]
        columns = [
            pa.repeat(constants[each], rows.num_rows) if each in constants else rows[each]
            for each in schema.names
        ]
        buffer = self._buffers.setdefault(name, [])
        buffer.append(pa.table(columns, schema=schema))
        if sum(map(len, buffer)) >= _ROW_GROUP or sum(t.nbytes for t in buffer) >= _GROUP_BYTES:
            self._flush(name)

    def seal(self) -> dict[str, Path]:
        """Finish the parts and put them on the disk. Returns the path of each table's, if any."""
        for name in list(self._buffers):
            self._flush(name)
        writers, self._writers = self._writers, {}
        for path, writer in writers.values():
            writer.close()
            for each in (path, *path.parents[:3]):
                sync(each)
        return {name: path for name, (path, _) in writers.items()}

    def _flush(self, name: str) -> None:
        if name not in self._writers:
            path = self._folder / name / f"{self._part}.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writers[name] = path, part_writer(path, self._schemas[name])
        # A period's users come all at once, and a reader can skip only whole groups.
        rows = pa.concat_tables(self._buffers.pop(name))
        self._writers[name][1].write_table(rows, row_group_size=_ROW_GROUP * 5 // 4)


def part_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    text = [field.name for field in schema if field.type == pa.string() and field.name != "raw"]
    return pq.ParquetWriter(path, schema, use_dictionary=text)
