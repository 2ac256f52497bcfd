// What comes in, how fast the run takes it, and what it turns away.

function showFeeds(data) {
  const { traffic, width, speed, latest, rejects } = data.feeds;
  // A stretch with no events has no row, and must show as 0 rather than be bridged.
  const starts = traffic.flatMap((row) => row.ts);
  const [first, last] = [
    Math.min(...starts),
    Math.max(...starts, data.clock ? epoch(data.clock) : 0),
  ];
  const times = Array.from(
    { length: starts.length && Math.floor((last - first) / width) + 1 },
    (_, at) => first + at * width,
  );
  const counts = (type, over) => {
    const row = traffic.find((each) => each.type === type);
    const events = new Map(row?.ts.map((time, at) => [time, row.events[at]]));
    return [over.map(timeOf), over.map((time) => events.get(time) ?? 0)];
  };
  const fromZero = { yaxis: { rangemode: "tozero" } };

  const types = ["impression", ...data.tasks];
  const together = types.slice(0, MARKERS.length);
  const pace = choice("pace", [
    ["*", together.length < types.length ? `the first ${together.length} types` : "all types"],
    ...types.map((type) => [type, type]),
    ["/", "by the wall clock"],
  ]);
  const layout = { ...fromZero, uirevision: pace };
  if (pace !== "/") {
    // The last stretch is still filling, and would look like a fall.
    const whole = times.length > 2 ? times.slice(0, -1) : times;
    const traces = (pace === "*" ? together : [pace]).map((type, series) =>
      line(type, series, ...counts(type, whole)),
    );
    timeChart(
      "throughput-chart",
      data,
      ["topic_silent", "label_loss", "label_outage"],
      traces,
      layout,
      "No events yet.",
    );
    fill("throughput-note", times.length ? `Events in each ${span(width)} of event time.` : "");
  } else {
    timeChart(
      "throughput-chart",
      data,
      [],
      [line("events a second", 0, speed.ts, speed.events)],
      layout,
      "The run was too short to measure.",
    );
    fill("throughput-note", speed.ts.length ? "The last day on which the trainer ran." : "");
  }

  const lag = speed.lag.some((each) => each !== null)
    ? [line("seconds behind", 0, speed.ts, speed.lag)]
    : [];
  timeChart(
    "lag-chart",
    data,
    [],
    lag,
    fromZero,
    data.live ? "No lag has been measured yet." : "A replay reads files, and so has no lag.",
  );
  const topics = Object.entries(latest.topics ?? {}).map(([name, topic]) => {
    const quiet =
      topic.silent_seconds === null
        ? "never had any"
        : `the last came ${span(topic.silent_seconds)} ago`;
    return `${name}: ${several(topic.lag_records, "record")} behind, ${quiet}.`;
  });
  fill("lag-note", topics.join(" "));

  const [x, y] = counts(null, rejects.length ? times : []);
  const bars = {
    type: "bar",
    name: `rejected in each ${span(width)}`,
    x,
    y,
    marker: { color: seriesColour(5) },
  };
  const { rejected } = data.verdict;
  const otherwise = rejected
    ? `${several(rejected, "record")}, none at these times: the view “rejected” has them.`
    : "No record has been rejected.";
  timeChart("rejects-chart", data, ["rejects_jump"], [bars], { ...fromZero, bargap: 0 }, otherwise);
  table(
    "rejects-table",
    ["reason", "records", "last in"],
    rejects.map((row) => [
      words(row.reason, small(row.example)),
      count(row.records),
      minute(row.last),
    ]),
    "",
  );
}
