// Where the users are, and how that compares with the reference.

const NO_PERIOD = "No user has a stage yet.";
const PERCENT = { tickformat: ".3~%", hoverformat: ".3~%" };

function showShares(data) {
  const { shares, reference } = data.stages;
  const of = choice("share-of", [
    ["active_share", "of active users"],
    ["share", "of all users"],
    ["users", "as counts"],
  ]);
  // A stage is known at its period's end, which is where it belongs among the alerts.
  const end = (period) => [timeOf(epoch(period) + data.period), data.clock].sort()[0];
  const traces = STAGES.flatMap((stage) => {
    const row = shares.find((each) => each.stage === stage);
    if (!row || (of === "active_share" && stage === "dormant")) return [];
    return line(stage, STAGE_SERIES[stage], row.period.map(end), row[of]);
  });
  const { period = [], provisional = [] } = shares[0] ?? {};
  const shapes = period.flatMap((each, at) => {
    if (!provisional[at] || provisional[at - 1]) return [];
    const next = provisional.indexOf(false, at);
    return band(end(each), end(period.at(next)), "faint", 0.1);
  });
  const marked = period.includes(reference);
  if (marked) shapes.push(rule(end(reference), "faint", "dash"));
  const yaxis = { rangemode: "tozero", ...(of === "users" ? {} : PERCENT) };
  timeChart("shares-chart", data, null, traces, { yaxis, shapes }, NO_PERIOD);
  const notes = [
    period.length && "At the end of each period.",
    provisional.includes(true) && "Grey marks the warm-up, when thresholds still move.",
    marked && "The dashed line is the reference.",
    period.length >= data.periods - 1 && `Only the last ${data.periods} periods are shown.`,
  ];
  fill("shares-note", notes.filter(Boolean).join(" "));
}

function showStageTable(data) {
  const { rows, period, complete, reference } = data.stages;
  const change = (row) =>
    element(
      "td",
      "",
      points(row.change),
      row.noise == null ? null : small(`noise ±${(100 * row.noise).toFixed(1)}`),
    );
  table(
    "stage-table",
    ["stage", "users", "of active", "change", "thin"],
    rows.map((row) => [
      stageName(row.stage),
      count(row.users),
      share(row.active_share),
      change(row),
      share(row.stage === "dormant" ? null : row.thin / row.users),
    ]),
    NO_PERIOD,
  );
  if (!period) return fill("stage-note");
  const { first_seen, low_click_rate, too_little_evidence } = data.verdict.evidence.new;
  const against = !reference
    ? ", with no reference yet"
    : reference === period
      ? ", which is the reference"
      : ` against that of ${periodName(data, reference)}`;
  fill(
    "stage-note",
    `The ${complete ? "" : "unfinished "}period of ${periodName(data, period)}${against}. `,
    `Of the “new”, ${count(first_seen)} were first seen in the window, ${count(low_click_rate)} click little, `,
    `and of ${count(too_little_evidence)} too little is known.`,
  );
}

function showStays(data) {
  const { time_in_stage: bins, measures } = data.stages;
  const spans = [
    ["1", 1, 2],
    ["2–3", 2, 4],
    ["4–7", 4, 8],
    ["8–15", 8, 16],
    ["16+", 16, Infinity],
  ];
  const rows = distinct(bins.map((bin) => bin.stage)).map((stage) => {
    const own = bins.filter((bin) => bin.stage === stage);
    const total = sum(own, (bin) => bin.users);
    const parts = spans.map(
      ([, low, high]) =>
        sum(own, (bin) => (bin.low >= low && bin.low < high ? bin.users : 0)) / total,
    );
    return [stageName(stage), ...parts.map((part) => shaded(part, part ? share(part) : DASH))];
  });
  table("stay-table", ["periods", ...spans.map(([name]) => name)], rows, NO_PERIOD);
  const censored = sum(bins, (bin) => bin.censored);
  const early = censored
    ? `${several(censored, "user")} may have been there longer, from before the log began. `
    : "";
  const compared = measures.find((row) => row.measure === "time_in_stage");
  fill(
    "stay-note",
    bins.length
      ? `How long users have been in their stage. ${early}${comparison(compared, share)}`
      : "",
  );
}

function comparison(row, format) {
  if (!row) return "";
  const against =
    row.psi == null
      ? ""
      : `, against ${format(row.reference)} at the reference (PSI ${decimal(row.psi)}, noise ${decimal(row.noise)})`;
  return `The ${row.what} is ${format(row.value)}${against}.`;
}

function showMeasure(data) {
  const { measures, distributions, period, reference } = data.stages;
  const key = (row) => JSON.stringify([row.measure, row.model, row.task]);
  const name = (row) =>
    `${row.task}: ${row.model === null ? "pseudo-label" : `preference of ${row.model}`}`;
  const rates = measures.filter((row) => row.task !== null);
  const chosen = choice(
    "measure",
    rates.map((row) => [key(row), name(row)]),
  );
  const traces = distinct([period, reference]).flatMap((time, at) => {
    const row = distributions.find((each) => key(each) === chosen && each.period === time);
    if (!row) return [];
    const total = sum(row.users, Number);
    let below = 0;
    const style = {
      mode: "lines",
      line: { color: seriesColour(at ? 5 : 0), dash: at ? "dash" : "solid" },
    };
    const y = row.users.map((users) => (below += users) / total);
    return line(at ? "reference" : periodName(data, time), 0, [0, ...row.high], [0, ...y], style);
  });
  const layout = {
    xaxis: PERCENT,
    yaxis: { ...PERCENT, range: [0, 1.03] },
    hovermode: "x unified",
    uirevision: chosen,
  };
  chart("measure-chart", traces, layout, NO_PERIOD);
  const compared = rates.find((row) => key(row) === chosen);
  fill(
    "measure-note",
    compared ? `The share of active users below each rate. ${comparison(compared, rate)}` : "",
  );
}
