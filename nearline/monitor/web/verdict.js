// Is anything wrong? The verdict, the figures at a glance, and the alerts that there have been.

const STATES = {
  alerting: ["bad", "!"],
  steady: ["good", "✓", "All clear"],
  unchecked: ["wait", "?", "No open alert"],
  warming_up: ["wait", "…", "Warming up"],
  empty: ["none", "∅", "Nothing to show yet"],
  stale: ["wait", "?", "Out of date"],
};

function showVerdict(data) {
  const { verdict } = data;
  // That all was well a while ago must not pass for all being well.
  const isOld = data.stale && verdict.state !== "alerting";
  const isUnsure = verdict.state === "steady" && verdict.unchecked.length;
  const [tone, sign, title = several(verdict.count, "open alert")] =
    STATES[isOld ? "stale" : isUnsure ? "unchecked" : verdict.state];
  byId("verdict").className = `card ${tone}`;
  document.title = `${title} · ${data.name} · nearline`;
  fill("name", data.name);
  fill("sign", sign);
  fill("state", title);
  fill("as-of", asOf(data));
  const ended = data.alerts?.rows
    .flatMap((alert) => alert.resolved ?? [])
    .sort()
    .at(-1);
  const headline = [
    isOld && verdict.state !== "stale" && "When last known:",
    (isOld || !isUnsure) && verdict.headline,
    ended && `The last alert resolved at ${minute(ended)} UTC.`,
  ];
  fill("headline", verdict.open.length ? "" : headline.filter(Boolean).join(" "));
  const more = verdict.count - verdict.open.length;
  fill(
    "open",
    ...verdict.open.map(alertItem),
    more > 0 ? element("li", "", `And ${count(more)} more.`) : null,
  );
  fill(
    "unchecked",
    verdict.unchecked.length ? badge("wait", "not checked") : null,
    verdict.unchecked.join(" "),
  );
  const warming =
    verdict.count && verdict.ready_at
      ? ` Stages are warming up until ${minute(verdict.ready_at)} UTC.`
      : "";
  fill(
    "evidence",
    verdict.evidence?.thin_share >= 0.25 ? badge("wait", "thin evidence") : null,
    evidence(verdict),
    warming,
  );
  showTrouble(
    data.trouble ??
      (data.stale &&
        `The run has saved nothing for ${span(data.age)}: its trainer has stopped or is stuck.`),
  );
}

function asOf(data) {
  const saved =
    data.live && data.now && !data.trouble && `checkpoint ${span(Math.round(data.age))} old`;
  return [
    data.live ? "Kafka run" : data.now && "Replay",
    data.clock && `events up to ${minute(data.clock)} UTC`,
    saved,
    isFile && data.now && `report written ${minute(data.now)} UTC`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function evidence(verdict) {
  if (verdict.evidence?.sentence) return verdict.evidence.sentence;
  if (verdict.state !== "empty")
    return "No user has a stage yet: no period has ended, or no event names a user.";
  return verdict.rejected ? `${several(verdict.rejected, "record")} rejected.` : "";
}

function alertItem(alert) {
  const [tone, state] = alert.notice
    ? ["none", "notice"]
    : alert.resolved
      ? ["good", "✓ resolved"]
      : ["bad", "▼ open"];
  const end = alert.resolved ? ` to ${minute(alert.resolved)}` : "";
  const about = `${alert.kind} · ${minute(alert.opened)}${end} UTC`;
  return element(
    "li",
    "",
    element("p", "note", badge(tone, state), about),
    element("p", "", alert.detail),
    element("p", "note", alert.resolution),
  );
}

function showHistory({ alerts }) {
  fill("history", ...alerts.rows.map(alertItem));
  const some = `The last ${count(alerts.rows.length)} of ${count(alerts.total)}. The view “alerts” has all.`;
  fill(
    "history-note",
    !alerts.total ? "There has been no alert." : alerts.total > alerts.rows.length ? some : "",
  );
}

function showTiles(data) {
  const { evidence, rejected } = data.verdict;
  const [task] = data.tasks;
  const loyal = data.stages.rows.find((row) => row.stage === "loyal") ?? {};
  const latest = data.behaviour.latest.find((row) => row.task === task && row.field === null) ?? {};
  const scored =
    data.quality.pooled.find(
      (row) => row.model === data.models[0] && row.task === task && !row.stage,
    ) ?? {};
  const speed = data.feeds.latest;
  const tiles = [
    [
      "Active users",
      count(evidence.active),
      evidence.active ? `${share(evidence.thin_share)} on thin evidence` : "none counted yet",
    ],
    [
      "Loyal share",
      share(loyal.active_share),
      loyal.change == null ? "nothing to compare yet" : `${points(loyal.change)} on reference`,
    ],
    [
      `${task} rate, last day`,
      rate(latest.labels / latest.trials),
      latest.expected == null
        ? "no reference yet"
        : `reference ${rate(latest.expected / latest.trials)}`,
    ],
    [`${task} AUC`, decimal(scored.auc), `calibration ${decimal(scored.calibration)}`],
    data.live
      ? ["Lag", span(speed.lag_seconds), `${count(speed.events_per_second)} events/s`]
      : ["Events", count(data.feeds.events), "replayed from files"],
    ["Rejected", count(rejected), `of ${count(rejected + data.feeds.events)} records`],
  ];
  const tile = ([name, ...lines]) =>
    element("div", "", element("dt", "", name), ...lines.map((text) => element("dd", "", text)));
  fill("tiles", ...tiles.map(tile));
}
