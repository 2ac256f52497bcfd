// The moves between stages.

function showFlows(data) {
  const { moves, measures, period } = data.stages;
  const options = moves.map((row) => [
    row.period,
    `into ${periodName(data, row.period)}${row.complete ? "" : " (unfinished)"}`,
  ]);
  const chosen = choice(
    "flow-period",
    options,
    moves.some((row) => row.period === period) ? period : undefined,
  );
  const cells = moves.find((row) => row.period === chosen)?.cells ?? [];
  const order = ["loyal", "stick", "wander", "new", "dormant"];
  const among = (stages, side) =>
    stages.filter((stage) => cells.some((cell) => cell[side] === stage));
  const sources = among([...order, "arriving"], "source");
  const targets = among([...order, "expired"], "target");
  const rows = sources.map((source) => {
    const own = cells.filter((cell) => cell.source === source);
    const total = sum(own, (cell) => cell.users);
    const users = targets.map((target) => own.find((cell) => cell.target === target)?.users ?? 0);
    const cell = (each) =>
      shaded(each / total, count(each), small(each ? share(each / total) : "\u00a0"));
    return [source, ...users.map(cell)];
  });
  table("flow-table", ["from \\ to", ...targets], rows, "");
  const movers = cells.filter((cell) => cell.source !== cell.target);
  const layout = { margin: { l: 2, r: 2, t: 10, b: 14 }, uirevision: chosen };
  chart(
    "flow-chart",
    [sankey(movers, sources, targets)],
    layout,
    cells.length ? "Nobody changed stage." : NO_PERIOD,
  );
  const [moved, all] = [movers, cells].map((each) => count(sum(each, (cell) => cell.users)));
  fill(
    "flow-note",
    movers.length ? `Only those who moved, from left to right: ${moved} of ${all} users.` : "",
  );
  const compared = comparison(
    chosen === period && measures.find((row) => row.measure === "stage_moves"),
    share,
  );
  fill(
    "matrix-note",
    cells.length
      ? `Every user, and each row's shares. The arriving were not known a period before. ${compared}`
      : "",
  );
}

function sankey(movers, sources, targets) {
  const total = sum(movers, (cell) => cell.users);
  const column = (stages, side, x) => {
    const sizes = stages.map((stage) => [
      stage,
      sum(
        movers.filter((cell) => cell[side] === stage),
        (cell) => cell.users,
      ),
    ]);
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
  const ends = (side) =>
    movers.map((cell) =>
      nodes.findIndex((node) => node.side === side && node.stage === cell[side]),
    );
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
      color: movers.map((cell) => `${seriesColour(STAGE_SERIES[cell.source])}66`),
      customdata: movers.map((cell) => `${cell.source} → ${cell.target}`),
      hovertemplate: "%{customdata}: %{value} users<extra></extra>",
    },
  };
}
