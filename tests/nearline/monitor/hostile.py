"""Names that a page, a query or Plotly could take for something other than text."""

from collections import Counter

HOSTILE = (
    "</script><script>pwned=1</script>",
    "'; drop table stages; --",
    "<img src=x onerror=pwned=1>",
    "<!--<script>",
    "__proto__",
    "a&b=c#d+%41\u2028 é",
)
# These are short enough for a chart to show whole.
CATEGORIES = ("<a href=x>a</a>", "<b>b</b>&lt;", "%{x}$y$", "<script>")
MODEL = "<b>m</b>%{y}"
SENTENCE = f"Clicks fell in {HOSTILE[0]} and {' '.join(CATEGORIES)} ${{data}}."


def made_hostile(records):
    def renamed(field, names):
        values = Counter(record[field] for record in records if record.get(field)).most_common()
        return {value: name for (value, _), name in zip(values, names, strict=False)}

    names = {
        "user_id": renamed("user_id", HOSTILE),
        "item_id": renamed("item_id", HOSTILE),
        "segment": renamed("segment", HOSTILE),
    }
    categories = renamed("item_id", CATEGORIES * 20)
    kept = [
        {key: names.get(key, {}).get(value, value) for key, value in record.items()}
        | ({"category": categories[record["item_id"]]} if "category" in record else {})
        for record in records
    ]
    return [*kept, *(records[len(records) // 2] | {"type": name} for name in HOSTILE[:2])]
