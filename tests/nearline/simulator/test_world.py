"""Each property that the simulated shop is said to have shows in its log."""

import math
from datetime import date

import pytest

from nearline.simulator import DRIFT_SEGMENT


def test_each_stage_passes_one_more_test_than_the_one_before(sql):
    rates = sql("""
        select stage, [avg(y_click), sum(y_stay) / sum(y_click), sum(y_purchase) / sum(y_click)]
        from shown group by stage
    """)
    new, wander, stick, loyal = (dict(rates)[s] for s in ("new", "wander", "stick", "loyal"))
    assert 2 * new[0] < min(wander[0], stick[0], loyal[0])
    assert 2 * wander[1] < min(stick[1], loyal[1])
    assert 3 * stick[2] < loyal[2]


def test_stage_drives_activity_and_dormant_users_see_nothing(sql):
    seen = dict(sql("select stage, count(*) from shown group by stage"))
    days = dict(sql("select stage, count(*) from stages group by stage"))
    assert days["dormant"] > 5000
    assert "dormant" not in seen
    assert seen["loyal"] / days["loyal"] > 1.5 * seen["new"] / days["new"]


def test_users_move_between_stages_whose_shares_stay_steady(open_shop):
    sql = open_shop(users=20_000, days=40, visits_per_day=0)
    [(moved,)] = sql("""
        select avg((a.stage != b.stage)::int)
        from stages a join stages b on a.user_id = b.user_id and b.day = a.day + 1
    """)
    swings = sql("""
        select (max(n) - min(n)) / 20000
        from (select stage, day, count(*) as n from stages group by all) group by stage
    """)
    assert 0.03 < moved < 0.05
    assert len(swings) == 5
    assert max(swing for (swing,) in swings) < 0.02


def test_arrivals_start_new_and_replace_departures(sql):
    assert sql("select count(distinct user_id) from stages group by day") == [(4000,)] * 14
    [(stage, arrivals)] = sql("""
        select stage, count(*)
        from (select arg_min(stage, day) as stage from stages group by user_id having min(day) > 0)
        group by stage
    """)
    assert stage == "new"
    assert arrivals == pytest.approx(0.01 * 4000 * 13, rel=0.15)


@pytest.mark.parametrize(("column", "share"), [("user_id", 0.5), ("item_id", 0.7)])
def test_a_fifth_of_users_and_of_items_have_most_impressions(sql, column, share):
    [(head,)] = sql(f"""
        select sum(n) filter (fifth = 1) / sum(n) from (
            select count(*) as n, ntile(5) over (order by count(*) desc) as fifth
            from truth group by {column}
        )
    """)
    assert head > share


def test_items_arrive_and_retire(sql):
    [(arrived, retired)] = sql("""
        select count_if(first > 0), count_if(last < 10)
        from (
            select min(day) as first, max(day) as last from shown
            group by item_id having count(*) > 300
        )
    """)
    assert arrived > 20
    assert retired > 20


def test_segments_like_different_categories(sql):
    favourites = sql("""
        select arg_max(category, rate) from (
            select segment, category, avg(y_click) as rate from shown group by all
        ) group by segment
    """)
    assert len(set(favourites)) >= 3


def test_dearer_items_of_a_category_sell_less(sql):
    [(cheap,), (dear,)] = sql("""
        select sum(y_purchase) / sum(y_click)
        from (select *, ntile(2) over (partition by category order by price) as half from shown)
        group by half order by half
    """)
    assert cheap > 1.1 * dear


def test_evenings_and_weekends_are_busier(sql):
    hours = dict(sql("select ts // 3600000 % 24, count(*) from truth group by all"))
    days = dict(sql("select dayname(epoch_ms(ts)), count(*) from truth group by all"))
    assert hours[17] > 4 * hours[5]
    assert days["Sunday"] > 1.2 * days["Tuesday"]


def test_a_slate_shares_user_time_and_page_and_counts_positions_from_one(sql):
    slates = sql("""
        select distinct count(distinct (user_id, ts, page)), count(distinct item_id) = count(*),
            list_sort(list(position)) = range(1, count(*) + 1), min(page)
        from shown group by impression_id
    """)
    assert sorted(slates) == [(1, True, True, page) for page in ("category", "home", "search")]


def test_position_lowers_the_click_logit_by_the_set_effect(open_shop):
    sql = open_shop(users=200, days=1, position_effect=0.8)
    drops = sql("""
        select position, avg(ln(p_click_at_top / (1 - p_click_at_top) / p_click * (1 - p_click)))
        from shown group by position
    """)
    assert dict(drops) == pytest.approx({k: 0.8 * math.log(k) for k in range(1, 9)})


def test_the_logging_policy_puts_better_and_more_popular_items_higher(sql):
    top, low = sql("""
        select avg(p_click_at_top), avg(n)
        from (select *, count(*) over (partition by item_id) as n from shown)
        where position in (1, 7) and page = 'home' group by position order by position
    """)
    assert top[0] > 1.3 * low[0]
    assert top[1] > 2 * low[1]


DELAYS = """
    select (e.ts - t.ts) / 3600000 as hours, value, t.price
    from log e join shown t using (impression_id, item_id) where type = 'purchase' and t.day < 11
"""


def test_most_purchases_come_after_the_wait_and_pay_the_item_s_price(sql):
    [(late, longest, paid)] = sql(
        f"select avg((hours > 1 / 6)::int), max(hours), bool_and(value = price) from ({DELAYS})"
    )
    assert 0.75 < late < 0.9
    assert 48 < longest <= 72
    assert paid


def test_purchase_delay_has_the_set_mean(open_shop):
    sql = open_shop(users=2000, purchase_delay_hours=2)
    assert sql(f"select avg(hours) from ({DELAYS})")[0][0] == pytest.approx(2, rel=0.15)


def test_a_cart_makes_a_purchase_likelier(sql):
    rates = dict(sql("select y_cart, avg(y_purchase) from truth where y_click = 1 group by all"))
    assert rates[1] > 5 * rates[0] > 0


def test_drift_lowers_one_segment_s_click_logit_from_its_day_and_nothing_else(open_shop):
    query = """
        select impression_id, item_id, ln(p_click / (1 - p_click)), segment, day
        from shown order by impression_id, item_id
    """
    steady = open_shop(users=500, days=4)(query)
    drifted = open_shop(users=500, days=4, drift_day=2, drift_size=0.7)(query)
    expected = [0.7 * (segment == DRIFT_SEGMENT and day >= 2) for *_, segment, day in steady]
    assert 0.7 in expected
    assert [row[:2] for row in steady] == [row[:2] for row in drifted]
    assert [a[2] - b[2] for a, b in zip(steady, drifted, strict=True)] == pytest.approx(expected)


def test_the_drifting_segment_is_a_fifth_of_the_users(sql):
    [(share,)] = sql(f"select avg((segment = '{DRIFT_SEGMENT}')::int) from log")
    assert share == pytest.approx(0.2, abs=0.02)


def test_the_log_is_sorted_and_spans_exactly_its_days(open_shop):
    sql = open_shop(users=500, days=3, start=date(2020, 2, 28))
    times = [ts for (ts,) in sql("select ts from log")]
    assert times == sorted(times)
    assert times[0] == 1_582_848_000_000
    assert 2.9 < (times[-1] - times[0]) / 86_400_000 < 3
