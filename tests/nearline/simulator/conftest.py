import duckdb
import pytest

from nearline.simulator import Shop, simulate


@pytest.fixture(scope="session")
def open_shop(tmp_path_factory):
    """Simulates a shop, and gives a function that runs SQL on it and returns the rows."""

    def open_(**settings):
        shop = Shop(**settings)
        files = simulate(tmp_path_factory.mktemp("shop"), shop)
        db = duckdb.connect()
        db.execute(f"""
            create macro day_of(ts) as (ts - {shop.midnight(0)}) // 86400000;
            create table log as select *, day_of(ts) as day from '{files.log}';
            create table stages as from '{files.stages}';
            create table truth as select * replace (epoch_ms(ts) as ts) from '{files.truth}';
            create view shown as
                select truth.*, day, position, page, stage, segment, category, price
                from truth
                join (
                    select distinct impression_id, item_id, day, position, page
                    from log where type = 'impression'
                ) using (impression_id, item_id)
                join stages using (user_id, day)
                join (select distinct user_id, segment from log where type = 'user') using (user_id)
                join (select distinct item_id, category, price from log where type = 'item')
                    using (item_id);
        """)
        return lambda query: db.execute(query).fetchall()

    return open_


@pytest.fixture(scope="session")
def sql(open_shop):
    """The default shop."""
    return open_shop()
