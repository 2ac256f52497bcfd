// How well the models do, what the bandits believe, and what is served.

// Below this many positives, or negatives, a metric is mostly noise.
const FEW_LABELS = 30;

function showQuality(data) {
  const { lines, pooled, since, judged } = data.quality;
  const task = choice(
    "model-task",
    data.tasks.map((name) => [name, name]),
  );
  const metric = choice("model-metric", [
    ["auc", "AUC"],
    ["calibration", "calibration"],
    ["log_loss", "log loss"],
  ]);
  const stages = STAGES.filter((stage) => lines.some((row) => row.stage === stage));
  const stage =
    choice("model-stage", [["", "all stages"], ...stages.map((name) => [name, name])]) || null;
  const isOf = (model, stage) => (row) =>
    row.model === model && row.task === task && row.stage === stage;
  const traces = data.models.flatMap((model, series) => {
    const row = lines.find(isOf(model, stage));
    return row ? line(model, series, row.period, row[metric]) : [];
  });
  const ideal = {
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: 1,
    y1: 1,
    line: { color: colour("faint"), width: 1, dash: "dash" },
  };
  const layout = { yaxis: { hoverformat: ".3f" }, shapes: metric === "calibration" ? [ideal] : [] };
  timeChart(
    "quality-chart",
    data,
    ["auc_decay", "calibration_drift"],
    traces,
    layout,
    traces.length ? "It takes both positives and negatives." : "No label of this task is final yet.",
  );

  const isFew = (row) => Math.min(row.positives, row.impressions - row.positives) < FEW_LABELS;
  const rows = [null, ...STAGES].flatMap((each) =>
    data.models.flatMap((model) => pooled.filter(isOf(model, each))),
  );
  const name = (row) =>
    words(
      row.stage ? stageName(row.stage) : "all stages",
      data.models.length > 1 ? small(row.model) : null,
    );
  table(
    "quality-table",
    ["stage", "impressions", "AUC", "calibration", "log loss"],
    rows.map((row) => [
      name(row),
      `${count(row.impressions)}${isFew(row) ? "*" : ""}`,
      decimal(row.auc),
      decimal(row.calibration),
      decimal(row.log_loss),
    ]),
    "",
  );
  const few = rows.some(isFew)
    ? ` * Fewer than ${FEW_LABELS} positives or negatives: mostly noise.`
    : "";
  const unwatched = judged[task] === "watching" ? "" : ` No decay alert for now: ${judged[task]}.`;
  fill(
    "quality-note",
    rows.length
      ? `Final labels from ${minute(since)} UTC on. Calibration is predicted over observed, and 1 is right.${few}${unwatched}`
      : "",
  );
}

function showArms(data) {
  const name = (machine) => (machine ? `categories, for ${machine} users` : "new items");
  const machines = distinct(data.arms.map((arm) => arm.machine ?? ""));
  const chosen = choice(
    "machine",
    machines.map((machine) => [machine, name(machine)]),
  );
  const arms = data.arms.filter((arm) => (arm.machine ?? "") === chosen);
  const places = arms.map((_, place) => -place);
  const text = (arm) =>
    `${wrapped(arm.arm ?? "(none)")}<br>${rate(arm.mean)} (${rate(arm.low)} to ${rate(arm.high)})<br>${count(arm.trials)} recent trials`;
  const trace = line(
    "",
    0,
    arms.map((arm) => arm.mean),
    places,
    {
      mode: "markers",
      marker: { color: seriesColour(0), size: 8 },
      error_x: {
        array: arms.map((arm) => arm.high - arm.mean),
        arrayminus: arms.map((arm) => arm.mean - arm.low),
        width: 0,
        color: seriesColour(0),
      },
      text: arms.map(text),
      hovertemplate: "%{text}<extra></extra>",
    },
  );
  const yaxis = {
    tickvals: places,
    ticktext: arms.map((arm) => literal(arm.arm ?? "(none)", isNarrow() ? 14 : 24)),
    ticklabelstandoff: 6,
  };
  chart(
    "arms-chart",
    [trace],
    { showlegend: false, hovermode: "y", xaxis: PERCENT, yaxis, uirevision: `of ${chosen}` },
    "No arm is in play.",
  );
  fill(
    "arms-note",
    arms.length
      ? `The best ${arms.length} of ${count(arms[0].arms)} ${name(chosen)}: each one's mean reward and its 95% interval.`
      : "",
  );
}

function showReleases({ releases }) {
  if (!releases) return;
  const tones = { serving: "good", held: "bad", passed: "none" };
  table(
    "release-table",
    ["release", "event time", "samples", "status"],
    releases.rows.map((row) => [
      row.release,
      row.clock ? minute(row.clock) : DASH,
      count(row.samples),
      words(
        badge(
          tones[row.status],
          row.status === "serving" && releases.pinned ? "pinned" : row.status,
        ),
        row.reason === "passed" ? null : small(row.reason),
      ),
    ]),
    "There is no release yet.",
  );
  const pinned = releases.pinned
    ? `${releases.serving} is pinned, so newer ones are not served. `
    : "";
  fill(
    "release-note",
    `${pinned}The gate has passed ${several(releases.passed ?? 0, "candidate")} and held ${count(releases.held ?? 0)}.`,
  );
}
