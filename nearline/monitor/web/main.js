// Getting the data, and showing it again whenever it or a choice changes.

const REFRESH = 5000;
const PATIENCE = 30000;
const SECTIONS = [
  ...[showTiles, showShares, showStageTable, showBehaviour, showGroups, showFlows, showStays],
  ...[showMeasure, showQuality, showArms, showReleases, showFeeds, showHistory, showLookup],
];

let shown = JSON.parse(byId("data").textContent);
const isFile = Boolean(shown);
let answered = Date.now();
let timer;

function showAll() {
  byId("gate").hidden = Boolean(shown);
  byId("verdict").hidden = !shown;
  // With no events there may still be rejects to explain.
  const hasDetails = shown?.clock || shown?.verdict.rejected;
  byId("nav").hidden = byId("details").hidden = !hasDetails;
  if (shown) showVerdict(shown);
  if (hasDetails) SECTIONS.forEach((show) => show(shown));
  drawSoon();
}

function showTrouble(text) {
  fill("trouble", text ? `⚠ ${text}` : "");
  byId("trouble").hidden = !text;
}

// Any answer but 200 is thrown, with its status.
async function ask(route) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(route, { headers, signal: AbortSignal.timeout(PATIENCE) });
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `status ${reply.status}`), { status: reply.status });
}

const failure = (error) =>
  error.status ? `The server cannot answer: ${error.message}.` : "The server cannot be reached.";

async function refresh() {
  const before = shown;
  let problem;
  try {
    shown = await ask("data");
    answered = Date.now();
  } catch (error) {
    problem = error;
  }
  clearTimeout(timer);
  if (problem?.status === 401) {
    fill("refusal", sessionStorage.getItem("token") ? "The server refused that token." : "");
    sessionStorage.removeItem("token");
    shown = null;
    showTrouble();
    return showAll();
  }
  timer = setTimeout(refresh, REFRESH);
  if (problem) {
    const age = shown ? ` What you see is from ${span((Date.now() - answered) / 1000)} ago.` : "";
    const trouble = `${failure(problem)}${age} Trying again.`;
    if (shown) showVerdict((shown = { ...shown, stale: true, trouble }));
    else showTrouble(trouble);
  } else if (before && shown.version === before.version) {
    showVerdict(shown);
    showReleases(shown);
  } else {
    showAll();
  }
}

byId("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  if (!/^[!-~]+$/.test(token)) return fill("refusal", "A token is one word of printable ASCII.");
  sessionStorage.setItem("token", token);
  byId("token").value = "";
  refresh();
});
byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  // As when a log is read.
  lookUp(byId("user").value.replace(/^[ \t]+|[ \t]+$/g, ""));
});
for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => {
    select.dataset.picked = select.value;
    showAll();
  });
}

// A phone's height changes as it scrolls, which is no reason to draw again.
let width = innerWidth;
addEventListener("resize", () => {
  if (shown && width !== innerWidth) showAll();
  width = innerWidth;
});
DARK.addEventListener("change", () => shown && showAll());

if (isFile) showAll();
else refresh();
