"""The truth files agree with the log under the join's rules."""

import pytest

TASKS = ["click", "stay", "cart", "purchase"]


def test_default_shop_has_a_shop_s_size_and_rates(sql):
    [(count, click, purchase)] = sql("select count(*), avg(y_click), avg(y_purchase) from truth")
    assert 500_000 < count < 600_000
    assert 0.085 < click < 0.115
    assert 0.008 < purchase < 0.012


def test_truth_has_one_row_for_each_distinct_impression(sql):
    key = "user_id, item_id, impression_id, ts"
    logged = f"select distinct {key} from log where type = 'impression'"
    assert sql(f"select {key} from truth except all {logged}") == []
    assert sql(f"{logged} except all select {key} from truth") == []


@pytest.mark.parametrize(
    ("task", "window", "min_value"),
    [("click", 600, 0), ("stay", 600, 20), ("cart", 600, 0), ("purchase", 3 * 86400, 0)],
)
def test_true_labels_are_those_that_the_join_rules_give(sql, task, window, min_value):
    [(wrong, positives)] = sql(f"""
        with labels as (
            select distinct user_id, item_id, impression_id, 1 as label
            from truth t
            join log e using (user_id, item_id, impression_id)
            join log click using (user_id, item_id, impression_id)
            where e.type = '{task}' and click.type = 'click' and click.ts between t.ts and e.ts
                and e.ts - t.ts <= {window} * 1000 and coalesce(e.value, 0) >= {min_value}
        )
        select count_if(y_{task} != coalesce(label, 0)), sum(label)
        from truth left join labels using (user_id, item_id, impression_id)
        where day_of(ts + {window} * 1000) < 14
    """)
    assert wrong == 0
    assert positives > 1000


@pytest.mark.parametrize("task", TASKS)
def test_observed_rates_match_the_true_probabilities_in_every_slice(sql, task):
    errors = sql(f"""
        select sum(y_{task} - p_{task}) / sqrt(sum(p_{task} * (1 - p_{task})))
        from (select *, ntile(10) over (order by p_{task}) as tenth from shown)
        group by grouping sets ((), tenth, stage, position, page, segment)
    """)
    assert len(errors) == 1 + 10 + 4 + 8 + 3 + 5
    assert max(abs(z) for (z,) in errors) < 4


def test_organic_purchases_cannot_be_credited_to_an_impression(open_shop):
    # With so few items, most purchases drawn at random would follow a click on the same item.
    sql = open_shop(users=300, items=20, visits_per_day=4, organic_share=1)
    organic = "(from log where type = 'purchase' and impression_id is null)"
    assert sql(f"select count(*) from {organic}")[0][0] > 100
    assert sql(f"""
        select count(*) from {organic} o join truth t using (user_id, item_id)
        where y_click = 1 and o.ts - t.ts between 0 and 3 * 86400000
    """) == [(0,)]


def test_organic_purchases_and_repeats_come_at_their_set_shares(sql):
    [(organic,)] = sql("""
        select count_if(impression_id is null) / count(impression_id)
        from log where type = 'purchase'
    """)
    [(repeats,)] = sql(
        "select count(*) / (select count(*) from (select distinct * from log)) - 1 from log"
    )
    assert organic == pytest.approx(0.15, abs=0.02)
    assert repeats == pytest.approx(0.005, abs=0.0005)


def test_attributes_are_set_before_a_user_or_an_item_is_seen(sql):
    for kind, field in [("user", "segment"), ("item", "category")]:
        assert sql(f"""
            select count(*) from log e anti join log a on a.type = '{kind}'
                and a.{kind}_id = e.{kind}_id and a.ts <= e.ts and a.{field} is not null
            where e.type not in ('user', 'item')
        """) == [(0,)]
