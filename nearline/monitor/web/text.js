// Words, numbers and elements. Data only ever enters the page as a text node.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null));
  return made;
}

// What has not changed is left alone, so that a reader's selection outlives a refresh.
function fill(id, ...children) {
  const target = byId(id);
  const wanted = element("div", "", ...children);
  if (target.innerHTML !== wanted.innerHTML) target.replaceChildren(...wanted.childNodes);
}

const DASH = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SIGNIFICANT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const known = (format) => (value) => (Number.isFinite(value) ? format(value) : DASH);
const count = known((value) => WHOLE.format(value));
const decimal = known((value) => value.toFixed(3));
const share = known((value) => `${(100 * value).toFixed(1)}%`);
const rate = known((value) => `${SIGNIFICANT.format(100 * value)}%`);
const signed = (value) => `${value <= -0.05 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
const points = known((value) => `${signed(100 * value)} pt`);
const several = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
const distinct = (values) => [...new Set(values)];

// Times come as ISO text in UTC. They stay text, which no browser moves to its own zone.
const minute = (time) => time.slice(0, 16).replace("T", " ");
const epoch = (time) => Date.parse(`${time.slice(0, 19)}Z`) / 1000;
const timeOf = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19);
const periodName = (data, time) => (data.period % 86400 ? minute(time) : time.slice(0, 10));

const span = known((seconds) => {
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size || seconds === size) ?? [
    "s",
    1,
  ];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
});

const badge = (tone, text) => element("span", `badge ${tone}`, text);
const clipped = (text) => Object.assign(element("span", "clip", text), { title: text });
const small = (text) => element("small", "", text);
const words = (...children) => element("td", "words", ...children);

function shaded(part, ...children) {
  const cell = element("td", "", ...children);
  cell.style.setProperty("--fill", part.toFixed(2));
  return cell;
}

// A row's entry is a cell, or what goes into one. With no rows, it says `otherwise`.
function table(id, headings, rows, otherwise) {
  byId(id).classList.toggle("blank", !rows.length);
  if (!rows.length) return fill(id, otherwise);
  const cells = rows.map((row) =>
    row.map((it) => (it?.tagName === "TD" ? it : element("td", "", it))),
  );
  const head = headings.map((heading, at) => element("th", cells[0][at].className, heading));
  const body = element("tbody", "", ...cells.map((row) => element("tr", "", ...row)));
  fill(id, element("table", "", element("thead", "", element("tr", "", ...head)), body));
}

// Offers `[value, label]` pairs and returns the value chosen. A reader's choice outlives a refresh.
function choice(id, options, usual = options[0]?.[0]) {
  const select = byId(id);
  const { picked } = select.dataset;
  fill(id, ...options.map(([value, label]) => new Option(label, value)));
  select.value = options.some(([value]) => value === picked) ? picked : usual;
  select.hidden = options.length < 2;
  return select.value;
}
