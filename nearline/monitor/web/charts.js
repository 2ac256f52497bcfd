// The look of the charts, and the one way by which data's text gets into them.

const STAGES = ["new", "wander", "stick", "loyal", "dormant"];
const STAGE_SERIES = { loyal: 0, wander: 1, stick: 2, new: 3, arriving: 4, expired: 4, dormant: 5 };
const MARKERS = ["circle", "diamond", "square", "cross", "triangle-up", "x", "star"];
const GLYPHS = ["●", "◆", "■", "✚", "▲", "✖", "★"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot", "2px,7px"];

// Reading a style makes the browser work out all that have changed, so each is read once a theme.
const DARK = matchMedia("(prefers-color-scheme: dark)");
const colours = {};
const colour = (name) =>
  (colours[`${name} ${DARK.matches}`] ??= getComputedStyle(document.documentElement)
    .getPropertyValue(`--${name}`)
    .trim());
const seriesColour = (series) => colour(`s${series % MARKERS.length}`);
const isNarrow = () => matchMedia("(max-width: 560px)").matches;

// Plotly reads tags, entities and %{templates} in its labels.
function literal(text, longest = Infinity) {
  const letters = [...text];
  // The middle goes, since names that begin alike tend to differ at the end.
  if (letters.length > longest) letters.splice(longest >> 1, letters.length - longest + 1, "…");
  return letters.join("").replace(/[&<>%$]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

const wrapped = (text) =>
  (text.match(/\S.{0,40}(?=\s|$)|\S{41}/gu) ?? []).map((line) => literal(line)).join("<br>");

function stageName(stage) {
  const mark = element("span", "mark", GLYPHS[STAGE_SERIES[stage]]);
  mark.style.color = `var(--s${STAGE_SERIES[stage]})`;
  mark.ariaHidden = "true";
  return element("span", "", mark, stage);
}

// Where there are too many points to mark each, the line's dashes tell it from the others.
function line(name, series, x, y, more = {}) {
  const color = seriesColour(series);
  const marked = x.length <= 45;
  return {
    type: "scatter",
    mode: marked ? "lines+markers" : "lines",
    name: literal(name, 24),
    x,
    y,
    line: {
      color,
      width: marked ? 2 : 1.6,
      dash: marked ? "solid" : DASHES[series % DASHES.length],
    },
    marker: { color, size: 7, symbol: MARKERS[series % MARKERS.length] },
    ...more,
  };
}

function band(from, to, tone, opacity) {
  const area = { type: "rect", yref: "paper", x0: from, x1: to, y0: 0, y1: 1, layer: "below" };
  return { ...area, fillcolor: colour(tone), opacity, line: { width: 0 } };
}

function rule(time, tone, dash) {
  const where = { type: "line", yref: "paper", x0: time, x1: time, y0: 0, y1: 1 };
  return { ...where, line: { color: colour(tone), width: 1.2, dash } };
}

const hasPoints = (traces) =>
  traces.some((trace) => (trace.y ?? trace.link.value).some(Number.isFinite));

// A chart over time, with a flag where each alert of `kinds` opened and a band while it was open.
function timeChart(id, data, kinds, traces, layout, otherwise) {
  const first = traces.map((trace) => trace.x[0]).sort()[0];
  const last = [data.end, ...traces.flatMap((trace) => trace.x.slice(-1))].sort().at(-1);
  const isWithin = (time) => first <= time && epoch(time) <= epoch(last) + data.period;
  const alerts = data.alerts.rows.filter(
    (alert) => !alert.notice && isWithin(alert.opened) && (!kinds || kinds.includes(alert.kind)),
  );
  const flags = {
    type: "scatter",
    mode: "markers",
    name: "alert",
    yaxis: "y2",
    x: alerts.map((alert) => alert.opened),
    y: alerts.map(() => 1),
    text: alerts.map((alert) => wrapped(alert.detail)),
    hovertemplate: "%{text}<extra></extra>",
    cliponaxis: false,
    marker: { color: colour("bad"), size: 12, symbol: "triangle-down" },
  };
  const shapes = alerts.flatMap((alert) => [
    band(alert.opened, [alert.resolved ?? last, last].sort()[0], "bad", 0.07),
    rule(alert.opened, "bad", "solid"),
  ]);
  // Around a single time, Plotly would show a millisecond.
  const isLone = first && !alerts.length && traces.every((trace) => trace.x.length === 1);
  const around = isLone && {
    range: [-1, 1].map((side) => timeOf(epoch(first) + side * data.period)),
  };
  const timed = {
    ...layout,
    hovermode: "x unified",
    xaxis: { type: "date", showgrid: false, hoverformat: "%Y-%m-%d %H:%M UTC", ...around },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: [...(layout.shapes ?? []), ...shapes],
  };
  chart(id, alerts.length && hasPoints(traces) ? [...traces, flags] : traces, timed, otherwise);
}

// The charts that wait to be drawn, by id. Each has a turn of its own, so the page keeps answering.
const undrawn = new Map();
const lastAsked = new Map();
let turn;

// With nothing to draw, it says `otherwise`. One that has not changed is left alone.
function chart(id, traces, layout, otherwise) {
  const asked = JSON.stringify([traces, layout, otherwise, innerWidth, colour("card")]);
  if (asked === lastAsked.get(id)) return;
  lastAsked.set(id, asked);
  undrawn.set(id, () => draw(byId(id), traces, layout, otherwise));
}

function drawSoon() {
  document.body.ariaBusy = "true";
  clearTimeout(turn);
  // The words come first: Plotly is loaded after this script.
  if (document.readyState === "complete") turn = setTimeout(drawNext);
  else addEventListener("load", drawSoon);
}

function isInView(target) {
  const { top, bottom } = target.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function drawNext() {
  const waiting = [...undrawn];
  const [id, job] = waiting.find(([each]) => isInView(byId(each))) ?? waiting[0] ?? [];
  undrawn.delete(id);
  if (undrawn.size) drawSoon();
  else document.body.ariaBusy = "false";
  if (window.Plotly) job?.();
  else if (id) fill(id, "The charts did not load. Reload the page.");
}

function draw(target, traces, layout, otherwise) {
  const blank = !hasPoints(traces);
  if (blank || target.classList.contains("blank")) {
    Plotly.purge(target);
    target.replaceChildren(blank ? otherwise : "");
  }
  target.classList.toggle("blank", blank);
  if (blank) return;
  const axis = {
    gridcolor: colour("line"),
    linecolor: colour("line"),
    zeroline: false,
    automargin: true,
  };
  const whole = {
    width: target.clientWidth,
    height: target.clientHeight,
    font: { family: getComputedStyle(target).fontFamily, size: 11.5, color: colour("faint") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    // With room for the usual labels and legend, since Plotly draws twice if it has to make more.
    margin: { l: 52, r: 16, t: layout.showlegend === false ? 12 : 42, b: 40 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.04, yanchor: "bottom", maxheight: 0.35 },
    hoverlabel: {
      bgcolor: colour("card"),
      bordercolor: colour("faint"),
      font: { color: colour("ink") },
      namelength: -1,
    },
    // A finger must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    // While this stays the same, so do the reader's zoom and hidden lines.
    uirevision: "kept",
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, fixedrange: true, nticks: 6, ...layout.yaxis },
  };
  Plotly.react(target, traces, whole, {
    displayModeBar: false,
    showTips: false,
    typesetMath: false,
  });
}
