// What users do against what is expected of them, and which groups changed most.

const groupName = (row) =>
  row.field === null ? "everyone" : `${row.field} = ${row.value ?? "(none)"}`;
const groupKey = (row) => JSON.stringify([row.task, row.field, row.value]);

function showBehaviour(data) {
  const { latest, lines } = data.behaviour;
  const options = latest.map((row) => [groupKey(row), `${row.task}: ${groupName(row)}`]);
  const key = choice("behaviour-task", options);
  const row = lines.find((each) => groupKey(each) === key);
  const some = (values) => values.some((value) => value !== null);
  const dashed = (series, dash) => ({
    mode: "lines",
    line: { color: seriesColour(series), width: 1.6, dash },
  });
  const traces = !row
    ? []
    : [
        line("observed", 0, row.ts, row.rate),
        some(row.usual) && line("reference", 5, row.ts, row.usual, dashed(5, "dash")),
        some(row.predicted) &&
          line("as stages predict", 1, row.ts, row.predicted, dashed(1, "dot")),
      ].filter(Boolean);
  const yaxis = { rangemode: "tozero", ...PERCENT };
  timeChart(
    "behaviour-chart",
    data,
    ["stage_drift", "label_loss", "label_outage"],
    traces,
    { yaxis },
    "Too few impressions have their labels yet.",
  );
}

function showGroups(data) {
  const groups = data.behaviour.latest.filter((row) => row.field !== null);
  const { segments } = data.stages;
  const nobody = "No group can be compared with a reference yet.";
  if (
    choice("group-by", [
      ["behaviour", "in behaviour"],
      ["stages", "in stages"],
    ]) === "stages"
  ) {
    const name = (row) =>
      words(
        groupName({ field: row.field, value: row.segment }),
        small(`${row.what}, of ${several(row.users, "user")}`),
      );
    const distance = (row) =>
      element("td", "", decimal(row.psi), small(`noise ${decimal(row.noise)}`));
    const rows = segments
      .slice(0, 5)
      .map((row) => [name(row), share(row.value), share(row.reference), distance(row)]);
    table("group-table", ["group", "now", "reference", "PSI"], rows, nobody);
    return fill(
      "group-note",
      rows.length
        ? "Each group's stage that changed most, and the distance between all its shares."
        : "",
    );
  }
  const rows = groups
    .slice(0, 5)
    .map((row) => [
      words(groupName(row), small(`${row.task}, of ${count(row.trials)}`)),
      rate(row.labels / row.trials),
      rate(row.expected / row.trials),
      signed(row.z),
    ]);
  table("group-table", ["group", "rate", "reference", "z"], rows, nobody);
  const noise =
    "z is how far a group changed unlike the rest, in units of noise. Chance gives 2 or 3.";
  fill("group-note", rows.length ? `The day up to ${minute(groups[0].ts)} UTC. ${noise}` : "");
}
