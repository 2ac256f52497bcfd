import gzip

import pyarrow as pa
import pytest

from stream.errors import InputError
from stream.logs.mapping import InputMapping, Table
from stream.logs.sources import find_sources


def names(*patterns, **settings):
    return [(s.path.name, s.role) for s in find_sources(patterns, InputMapping(**settings))]


@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_a_folder_gives_its_logs_and_tables_but_no_bookkeeping(write, tmp_path, pattern):
    for name in ["a.csv", "day/b.JSONL", "users.csv", "LICENSE", "_SUCCESS", ".a.csv.crc"]:
        write(name, name)
    write("_delta_log/0.json", "{}")
    found = names(tmp_path / pattern, users=Table("{log_dir}/users.csv"))
    assert found == [("a.csv", "log"), ("b.JSONL", "log"), ("users.csv", "users")]


def test_a_path_that_exists_is_not_a_glob(write):
    write("log1.csv", "a")
    assert names(write("log[1].csv", "b")) == [("log[1].csv", "log")]


def test_copies_are_one_source_whatever_their_name_or_compression(write):
    copies = [
        write("a.csv", "content"),
        write("b.csv.gz", gzip.compress(b"content")),
        write("c.csv.zst", pa.compress(b"content", "zstd", asbytes=True)),
    ]
    assert names(*copies, write("d.csv", "other")) == [("a.csv", "log"), ("d.csv", "log")]


def test_what_is_not_there_is_named(write, tmp_path):
    with pytest.raises(InputError, match=r"no file matches .*\*.csv"):
        names(tmp_path / "*.csv")
    with pytest.raises(InputError, match=r"holds no \.csv"):
        names(tmp_path)
    with pytest.raises(InputError, match=r"input.items.path: no file matches .*items.csv"):
        names(write("a.csv", "a"), items=Table("{log_dir}/items.csv"))


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd")])
def test_a_truncated_archive_is_refused(write, suffix, codec):
    whole = pa.compress(str(list(range(9999))).encode(), codec, asbytes=True)
    with pytest.raises(InputError, match="cannot be read"):
        names(write(f"a.csv.{suffix}", whole[:-5]))
