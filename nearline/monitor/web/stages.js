// Where the users are, how they behave, and how that compares with the reference.

const NO_PERIOD = "No period has ended yet.";
const PERCENT = { tickformat: ".3~%", hoverformat: ".3~%" };

function showStages(data) {
  [showShares, showStageTable, showBehaviour, showGroups, showFlows, showStays, showMeasure].forEach((show) => show(data));
}

function showShares(data) {
  const { shares, reference } = data.stages;
  const of = choice("share-of", [["active_share", "of active users"], ["share", "of all users"], ["users", "as counts"]]);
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
  const label = { text: "reference", x: marked && end(reference), yref: "paper", y: 0, xanchor: "right", yanchor: "bottom", showarrow: false };
  const yaxis = { rangemode: "tozero", ...(of === "users" ? {} : PERCENT) };
  timeChart("shares-chart", data, null, traces, { yaxis, shapes, annotations: marked ? [label] : [] }, NO_PERIOD);
  const notes = [
    period.length && "At the end of each period.",
    provisional.includes(true) && "Grey marks the warm-up, when thresholds still move.",
    period.length >= data.periods - 1 && `Only the last ${data.periods} periods are shown.`,
  ];
  fill("shares-note", notes.filter(Boolean).join(" "));
}

function showStageTable(data) {
  const { rows, period, complete, reference } = data.stages;
  const change = (row) => element("td", "", points(row.change), row.noise == null ? null : element("small", "", `noise ±${(100 * row.noise).toFixed(1)}`));
  table(
    "stage-table",
    ["stage", "users", "of active", "change", "thin"],
    rows.map((row) => [stageName(row.stage), count(row.users), share(row.active_share), change(row), share(row.stage === "dormant" ? null : row.thin / row.users)]),
    NO_PERIOD,
  );
  if (!period) return fill("stage-note");
  const { first_seen, low_click_rate, too_little_evidence } = data.verdict.evidence.new;
  const against = !reference ? ", with no reference yet" : reference === period ? ", which is the reference" : ` against that of ${periodName(data, reference)}`;
  fill(
    "stage-note",
    `The ${complete ? "" : "unfinished "}period of ${periodName(data, period)}${against}. `,
    `Of the “new”, ${count(first_seen)} were first seen in the window, ${count(low_click_rate)} click little, `,
    `and of ${count(too_little_evidence)} too little is known.`,
  );
}

const groupName = (row) => (row.field === null ? "everyone" : `${row.field} = ${row.value ?? "(none)"}`);
const groupKey = (row) => JSON.stringify([row.task, row.field, row.value]);

function showBehaviour(data) {
  const { latest, lines } = data.behaviour;
  const options = latest.map((row) => [groupKey(row), `${row.task}: ${groupName(row)}`]);
  const key = choice("behaviour-task", options);
  const row = lines.find((each) => groupKey(each) === key);
  const some = (values) => values.some((value) => value !== null);
  const dashed = (series, dash) => ({ mode: "lines", line: { color: seriesColour(series), width: 1.6, dash } });
  const traces = !row ? [] : [
    line("observed", 0, row.ts, row.rate),
    some(row.usual) && line("reference", 5, row.ts, row.usual, dashed(5, "dash")),
    some(row.predicted) && line("as stages predict", 1, row.ts, row.predicted, dashed(1, "dot")),
  ].filter(Boolean);
  const yaxis = { rangemode: "tozero", ...PERCENT };
  timeChart("behaviour-chart", data, ["stage_drift", "label_loss", "label_outage"], traces, { yaxis }, "No label's wait has ended yet.");
}

function showGroups(data) {
  const groups = data.behaviour.latest.filter((row) => row.field !== null).slice(0, 5);
  table(
    "group-table",
    ["group", "rate", "reference", "z"],
    groups.map((row) => [
      element("td", "", clipped(groupName(row)), element("small", "", clipped(`${row.task}, in ${count(row.trials)} trials`))),
      rate(row.labels / row.trials),
      rate(row.expected / row.trials),
      signed(row.z),
    ]),
    "No group can be compared with a reference yet.",
  );
  fill("group-note", groups.length ? `The day up to ${minute(groups[0].ts)} UTC. z is the gap in units of noise: among many groups, chance alone gives 2 or 3.` : "");
}

function showFlows(data) {
  const { moves, period } = data.stages;
  const options = moves.map((row) => [row.period, `into ${periodName(data, row.period)}${row.complete ? "" : " (unfinished)"}`]);
  const chosen = choice("flow-period", options, moves.some((row) => row.period === period) ? period : undefined);
  const cells = moves.find((row) => row.period === chosen)?.cells ?? [];
  const order = ["loyal", "stick", "wander", "new", "dormant"];
  const among = (stages, side) => stages.filter((stage) => cells.some((cell) => cell[side] === stage));
  const sources = among([...order, "arriving"], "source");
  const targets = among([...order, "expired"], "target");
  const rows = sources.map((source) => {
    const own = cells.filter((cell) => cell.source === source);
    const total = sum(own, (cell) => cell.users);
    const users = targets.map((target) => own.find((cell) => cell.target === target)?.users ?? 0);
    const cell = (each) => shaded(each / total, count(each), element("small", "", each ? share(each / total) : "\u00a0"));
    return [source, ...users.map(cell)];
  });
  table("flow-table", ["from \\ to", ...targets], rows, "");
  const movers = cells.filter((cell) => cell.source !== cell.target);
  const layout = { margin: { l: 2, r: 2, t: 10, b: 14 }, uirevision: chosen };
  chart("flow-chart", [sankey(movers, sources, targets)], layout, cells.length ? "Nobody changed stage." : NO_PERIOD);
  const [moved, all] = [movers, cells].map((each) => count(sum(each, (cell) => cell.users)));
  fill("flow-note", movers.length ? `Only those who moved, from left to right: ${moved} of ${all} users.` : "");
  fill("matrix-note", cells.length ? "Every user, and each row's shares. The arriving were not held a period before." : "");
}

function sankey(movers, sources, targets) {
  const total = sum(movers, (cell) => cell.users);
  const column = (stages, side, x) => {
    const sizes = stages.map((stage) => [stage, sum(movers.filter((cell) => cell[side] === stage), (cell) => cell.users)]);
    const used = sizes.filter(([, users]) => users);
    const gap = 0.05;
    const height = (users) => ((1 - gap * (used.length - 1)) * users) / total;
    let top = 0;
    return used.map(([stage, users]) => {
      const y = top + height(users) / 2;
      top += height(users) + gap;
      return { stage, side, users, x, y };
    });
  };
  const nodes = [...column(sources, "source", 0.001), ...column(targets, "target", 0.999)];
  const ends = (side) => movers.map((cell) => nodes.findIndex((node) => node.side === side && node.stage === cell[side]));
  return {
    type: "sankey",
    arrangement: "fixed",
    valueformat: ",d",
    textfont: { color: colour("ink"), shadow: "none" },
    node: {
      label: nodes.map((node) => `${node.stage} ${count(node.users)}`),
      color: nodes.map((node) => seriesColour(STAGE_SERIES[node.stage])),
      x: nodes.map((node) => node.x),
      y: nodes.map((node) => node.y),
      pad: 14,
      thickness: 12,
      line: { width: 0 },
      hoverinfo: "none",
    },
    link: {
      source: ends("source"),
      target: ends("target"),
      value: movers.map((cell) => cell.users),
      color: movers.map((cell) => seriesColour(STAGE_SERIES[cell.source])),
      customdata: movers.map((cell) => `${cell.source} → ${cell.target}`),
      hovertemplate: "%{customdata}: %{value} users<extra></extra>",
    },
  };
}

function showStays(data) {
  const { time_in_stage: bins, measures } = data.stages;
  const spans = [["1", 1, 2], ["2–3", 2, 4], ["4–7", 4, 8], ["8–15", 8, 16], ["16+", 16, Infinity]];
  const rows = distinct(bins.map((bin) => bin.stage)).map((stage) => {
    const own = bins.filter((bin) => bin.stage === stage);
    const total = sum(own, (bin) => bin.users);
    const parts = spans.map(([, low, high]) => sum(own, (bin) => (bin.low >= low && bin.low < high ? bin.users : 0)) / total);
    return [stageName(stage), ...parts.map((part) => shaded(part, part ? share(part) : DASH))];
  });
  table("stay-table", ["periods", ...spans.map(([name]) => name)], rows, NO_PERIOD);
  const censored = sum(bins, (bin) => bin.censored);
  const early = censored ? `${several(censored, "user")} may have been there longer, from before the log began. ` : "";
  const compared = measures.find((row) => row.measure === "time_in_stage");
  fill("stay-note", bins.length ? `How long users have been in their stage. ${early}${comparison(compared, share)}` : "");
}

function comparison(row, format) {
  if (!row) return "";
  const against = row.psi == null ? "" : `, against ${format(row.reference)} at the reference (PSI ${decimal(row.psi)}, noise ${decimal(row.noise)})`;
  return `The ${row.what} is ${format(row.value)}${against}.`;
}

function showMeasure(data) {
  const { measures, distributions, period, reference } = data.stages;
  const key = (row) => JSON.stringify([row.measure, row.model, row.task]);
  const name = (row) => `${row.task}: ${row.model === null ? "pseudo-label" : `preference of ${row.model}`}`;
  const rates = measures.filter((row) => row.task !== null);
  const chosen = choice("measure", rates.map((row) => [key(row), name(row)]));
  const traces = distinct([period, reference]).flatMap((time, at) => {
    const row = distributions.find((each) => key(each) === chosen && each.period === time);
    if (!row) return [];
    const total = sum(row.users, Number);
    let below = 0;
    const style = { mode: "lines", line: { color: seriesColour(at ? 5 : 0), dash: at ? "dash" : "solid" } };
    const y = row.users.map((users) => (below += users) / total);
    return line(at ? "reference" : periodName(data, time), 0, [0, ...row.high], [0, ...y], style);
  });
  const layout = { xaxis: PERCENT, yaxis: { ...PERCENT, range: [0, 1.03] }, hovermode: "x unified", uirevision: chosen };
  chart("measure-chart", traces, layout, NO_PERIOD);
  const compared = rates.find((row) => key(row) === chosen);
  fill("measure-note", compared ? `The share of active users below each rate. ${comparison(compared, rate)}` : "");
}
