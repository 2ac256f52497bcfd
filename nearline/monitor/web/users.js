// One user's stages: from the server, or from those that a file holds.

let filed;
let asked;
let found;

// Read only when needed, since it is most of a file's data.
const filedUsers = () => (filed ??= JSON.parse(byId("users").textContent));

function showLookup(data) {
  const { held, all } = data.users ?? { all: true };
  fill(
    "users-note",
    all
      ? ""
      : `This file holds only the ${count(held)} most active users. “nearline monitor” can look up any.`,
  );
  byId("user-result").hidden = !found;
  if (found) showUser(data, found);
}

async function lookUp(id) {
  const mine = (asked = {});
  fill("user-answer", "Looking…");
  const answer = await (
    isFile ? Promise.resolve(filedUsers()) : ask(`user?id=${encodeURIComponent(id.toWellFormed())}`)
  ).catch((error) => error);
  if (mine !== asked || !shown?.stages) return;
  found = answer instanceof Error ? null : answer.find((user) => user[0] === id);
  const missing =
    shown.users?.all === false
      ? "is not among the users in this file"
      : `has no stage in the last ${shown.periods} periods. A user gets one when a period ends`;
  fill("user-answer", answer instanceof Error ? failure(answer) : `“${id}” ${missing}.`);
  showLookup(shown);
  drawSoon();
}

function showUser(data, [id, first, last, rows]) {
  const order = ["dormant", "new", "wander", "stick", "loyal"];
  const times = rows.map(([period]) => timeOf(period * data.period));
  const stages = rows.map(([, stage]) => STAGES[stage]);
  const seen = `First seen ${minute(timeOf(first))}, last seen ${minute(timeOf(last))} UTC.`;
  fill(
    "user-answer",
    element("b", "", id),
    ` is ${stages.at(-1)} as of ${periodName(data, times.at(-1))}. ${seen} Counts are over the ${span(data.window)} window.`,
  );
  const series = stages.map((stage) => STAGE_SERIES[stage]);
  const trace = line(
    "",
    5,
    times,
    stages.map((stage) => order.indexOf(stage)),
    {
      mode: "lines+markers",
      line: { color: colour("faint"), width: 1, shape: "hv" },
      marker: {
        size: 10,
        color: series.map(seriesColour),
        symbol: series.map((each) => MARKERS[each]),
      },
      text: stages,
      hovertemplate: "%{text}<extra></extra>",
    },
  );
  const yaxis = {
    tickvals: [...order.keys()],
    ticktext: order,
    range: [-0.4, 4.4],
    ticklabelstandoff: 6,
  };
  timeChart("user-chart", data, [], [trace], { showlegend: false, yaxis, uirevision: id });
  table(
    "user-table",
    ["period", "stage", "impressions", ...data.tasks.map(clipped)],
    rows
      .map((row, at) => [
        periodName(data, times[at]),
        words(stageName(stages[at])),
        ...row.slice(2).map(count),
      ])
      .reverse(),
  );
}
