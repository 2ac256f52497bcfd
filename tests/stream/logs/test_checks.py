import pytest

from stream.errors import InputError
from stream.events import Fields
from stream.logs.mapping import Table

HEADER = "type,item_id,ts\n"
SHOWN = "impression,i,1\n"


def test_a_mostly_rejected_log_names_causes_an_example_and_the_remedy(read, write):
    path = write("a.csv", HEADER + SHOWN + "scroll,i,1\n" * 2 + "click,,1\n")
    with pytest.raises(InputError) as error:
        read(path, max_rejected=0.5)
    for part in [
        "3 of 4",
        f"2 unknown type (scroll), such as {path}:3",
        "1 missing",
        "input.types",
    ]:
        assert part in str(error.value)
    assert len(read(path, max_rejected=0.75).rejected) == 3


def test_a_bad_file_cannot_hide_among_good_ones(read, write):
    logs = write("good.csv", HEADER + SHOWN * 99), write("bad.csv", HEADER + "click,i,x\n" * 10)
    with pytest.raises(InputError, match=r"10 of 10 records in .*bad.csv"):
        read(*logs, max_rejected=0.5)


def test_a_first_log_without_impressions_lists_the_types_it_has(read, write):
    with pytest.raises(InputError, match=r"view \(2\), click \(1\).*exposure"):
        read(write("a.csv", HEADER + "view,i,1\nview,i,2\nclick,i,3\n"))


def test_impressions_that_are_all_rejected_are_not_blamed_on_their_type(read, write):
    with pytest.raises(InputError, match=r"all were rejected:\s+1 unreadable ts"):
        read(write("a.csv", HEADER + "impression,i,x\nclick,i,3\n"))


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", ""), ("a.csv", HEADER), ("a.jsonl", ""), ("a.jsonl", "\n\n")]
)
def test_an_empty_log_is_refused_only_as_a_first_log(read, write, name, text):
    with pytest.raises(InputError, match=r"no impressions.*no records"):
        read(write(name, text))
    assert read(write(name, text), first=False).events == []


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("item_id,timestamp\ni,1", {}, r"'ts' \(did you mean 'timestamp'.*found: item_id, timest"),
        ("sku,ts\ni,1", {}, r"'item_id' \(did you mean 'sku'.*\[input.columns\] item_id"),
        ("item_id,ts,clik\ni,1,0", {"labels": {"click": "click"}}, r"'clik'.*labels\] click"),
        ("item_id,ts,pages\ni,1,a", {"fields": Fields(context=("page",))}, r"'pages'.*features"),
        ("item_id,ts,cost\ni,1,2", {"columns": {"value": "costs"}}, r"'cost'.*columns\] value"),
        ("item_id,ts\ni,1", {"columns": {"type": "kind"}}, r"no column 'kind'"),
        ("item_id,ts,uid\ni,1,u", {}, r'user_id = "uid"'),
        ("item_id,ts,event\ni,1,click", {}, r'type = "event"'),
        ("item_id,ts,click\ni,1,0", {}, r'labels\] click = "click"'),
        ("item_id,ts,Reward\ni,1,0", {}, r'labels\] click = "Reward"'),
    ],
)
def test_a_missing_column_is_named_with_the_nearest(read, write, text, settings, message):
    with pytest.raises(InputError, match=message):
        read(write("a.csv", text), **settings)


def test_a_column_that_only_looks_like_a_label_can_be_passed_over(read, write):
    assert len(read(write("a.csv", "item_id,ts,label\ni,1,x"), columns={"type": ""}).events) == 1


def test_decimal_commas_stop_the_run_however_few_rows_have_numbers(read, write):
    text = "item_id;ts;value\n" + "i;1;\n" * 50 + "i;2;19,9\ni;3;0,5\ni;4;1.500\n"
    with pytest.raises(InputError, match='decimal = ","'):
        read(write("a.csv", text))
    assert len(read(write("a.csv", text + "i;5;2.25\n" * 2)).rejected) == 2


def test_a_config_can_say_that_a_column_is_not_ours(read, write):
    path = write("a.csv", "item_id,ts,uid,type\ni,1,u,video")
    assert read(path, columns={"user_id": "", "type": ""})["kind", "user_id"] == [(-1, None)]


def test_a_table_must_have_its_id_and_date_columns(read, write):
    log, items = write("a.csv", HEADER + SHOWN), str(write("items.csv", "sku,tag\ni,x"))
    with pytest.raises(InputError, match=r"items.csv has no column 'item_id'.*input.items\] id"):
        read(log, items=Table(items))
    with pytest.raises(InputError, match=r"no column 'since'.*input.items\] valid_from"):
        read(log, items=Table(items, id="sku", valid_from="since"))


def test_columns_may_come_and_go_between_files(read, write):
    fields = Fields(context=("page",))
    clicks = write("clicks.csv", HEADER + "click,i,2\n")
    shown = write("shown.csv", "type,item_id,ts,page\nimpression,i,1,home\n")
    assert read(shown, clicks, fields=fields)["field.page"] == ["home", None]
    assert read(clicks, fields=fields, first=False)["kind"] == [0]
