"use strict";
const data = JSON.parse(document.getElementById("map-data").textContent);
const [plot, search, found, colourBy, period] = ["plot", "search", "found", "colour-by", "period"]
  .map((id) => document.getElementById(id));
const COLOURS = [
  "#1f5a96", "#d1541f", "#2a9d6f", "#a23b97", "#c99700", "#17a2c4", "#8c564b", "#e0648f",
  "#6b8e23", "#5b4fc9", "#86b3e0", "#f4a06b", "#7fd1ae", "#d6a0d0", "#e6cf6b", "#0b6270",
  "#5c2e1f", "#99002e", "#33470b", "#a9a2ee",
];
const GREY = "#8a939e";
const MOST_MATCHES = 12;
const { egos, alters } = data; // `draw` gives the egos the points of the chosen period
const everyEgo = egos.label.map((_, k) => k);
const isCrowd = everyEgo.length > 300;
const featured = new Set(data.featured);

// Plotly renders some HTML in its text.
const plain = (text) =>
  text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const short = (text) => (text.length > 24 ? `${text.slice(0, 11)}…${text.slice(-12)}` : text);
const at = (nodes, list) => ({ x: list.map((k) => nodes.x[k]), y: list.map((k) => nodes.y[k]) });
const isShown = (k) => egos.observed?.[k] ?? true;
const level = (colouring, k) => colouring.levels[colouring.codes[k]] ?? "other or unknown";

const aboutEgo = (k) => [
  egos.label[k],
  ...data.colourings.map((colouring) => `${colouring.name}: ${level(colouring, k)}`),
  ...(isShown(k) ? [] : ["Not observed in this period"]),
  `Centrality rank ${data.rank[k]}`,
  `Ties: ${data.egoTies[k]} to egos` + (alters.x.length ? `, ${data.alterTies[k]} to alters` : ""),
];
const aboutAlter = (k) => [alters.label[k], "Alter", `Ties: ${data.alterDegrees[k]} to egos`];
const hover = (about, list) => ({
  hovertext: list.map((k) => about(k).map(plain).join("<br>")),
  hoverinfo: "text",
});

function lines(paths, style) {
  const points = paths.flatMap((path) => [...path, [null, null]]);
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return { x, y, mode: "lines", hoverinfo: "skip", showlegend: false, ...style };
}

function ellipse(k) {
  const [a, b, c, d] = egos.axes[k];
  return Array.from({ length: 49 }, (_, step) => {
    const [cos, sin] = [Math.cos((step * Math.PI) / 24), Math.sin((step * Math.PI) / 24)];
    return [egos.x[k] + a * cos + b * sin, egos.y[k] + c * cos + d * sin];
  });
}

function egoTraces(colouring, code) {
  const members = everyEgo.filter((k) => colouring.codes[k] === code && isShown(k));
  if (!members.length) return [];
  const [colour, legendgroup] = [COLOURS[code] ?? GREY, `level ${code}`];
  return [
    lines(members.filter((k) => featured.has(k)).map(ellipse), {
      legendgroup,
      fill: "toself",
      fillcolor: `${colour}0a`,
      line: { color: `${colour}${data.isLine ? "ff" : "55"}`, width: 1 },
    }),
    {
      ...at(egos, members),
      ...hover(aboutEgo, members),
      legendgroup,
      name: plain(`${short(colouring.name)} ${short(level(colouring, members[0]))}`),
      mode: "markers",
      marker: {
        color: colour,
        size: isCrowd ? 5 : 10,
        opacity: isCrowd ? 0.6 : 1,
        line: { color: "white", width: 0.5 },
      },
    },
  ];
}

function pathsSoFar() {
  const past = data.periods.slice(0, period.selectedIndex);
  const path = (k) => past.filter((one) => one.observed[k]).map((one) => [one.x[k], one.y[k]]);
  const style = { name: "Paths", showlegend: true, line: { color: "#1c2530", width: 1.2 } };
  return lines(past.length ? data.featured.filter(isShown).map(path) : [], style);
}

// One frame for all periods, so that switching between them moves only the egos.
function frame(axis) {
  if (!data.periods.length) return {};
  const values = data.periods.flatMap((one) => one[axis].filter((_, k) => one.observed[k]));
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  return { range: [low - 1, high + 1] };
}

function matches() {
  const wanted = search.value.trim().toLowerCase();
  if (!wanted) return [];
  const all = [egos, alters].flatMap((nodes) =>
    nodes.label.flatMap((label, k) =>
      label.toLowerCase().includes(wanted) ? [{ nodes, k, label }] : [],
    ),
  );
  const exact = all.filter(({ label }) => label.toLowerCase() === wanted);
  return exact.length ? exact : all;
}

function describe(hits) {
  if (!search.value.trim()) return "";
  if (!hits.length) return "No label on the map matches.";
  if (hits.length === 1) {
    return (hits[0].nodes === egos ? aboutEgo : aboutAlter)(hits[0].k).join(" · ");
  }
  return `${hits.length} labels match` + (hits.length > MOST_MATCHES ? "; type more." : ".");
}

function draw() {
  Object.assign(egos, { observed: null }, data.periods[period.selectedIndex - 1] ?? data.whole);
  const colouring = data.colourings[colourBy.selectedIndex];
  const hits = matches();
  found.textContent = describe(hits);
  const marked = hits.slice(0, MOST_MATCHES);
  const everyAlter = alters.label.map((_, k) => k);
  const groups = [...colouring.levels.keys(), -1].map((code) => egoTraces(colouring, code));
  const traces = [
    {
      ...at(alters, everyAlter),
      ...hover(aboutAlter, everyAlter),
      name: "Alters",
      mode: "markers",
      visible: "legendonly",
      marker: { color: GREY, size: 4, opacity: 0.5 },
    },
    lines(egos.ties.map((tie) => tie.map((k) => [egos.x[k], egos.y[k]])), {
      name: "Ties",
      showlegend: true,
      line: { color: "#66666655", width: 0.7 },
    }),
    ...groups.flatMap((group) => group.slice(0, 1)),
    pathsSoFar(),
    ...groups.flatMap((group) => group.slice(1)),
    lines(marked.filter(({ nodes }) => nodes === egos).map(({ k }) => ellipse(k)), {
      line: { color: "black", width: 1.5 },
    }),
  ].filter((trace) => trace.x.length);
  const annotations = marked.map(({ nodes, k, label }) => ({
    x: nodes.x[k],
    y: nodes.y[k],
    text: plain(short(label)),
    ax: 30,
    ay: -40,
    bgcolor: "#fff3b0",
    bordercolor: "black",
  }));
  const axis = { zeroline: false, gridcolor: "#eef1f5" };
  const scaled = data.isLine ? { visible: false } : { title: { text: "z2" }, scaleanchor: "x" };
  const layout = {
    annotations,
    xaxis: { ...axis, ...frame("x"), title: { text: "z1" } },
    yaxis: { ...axis, ...frame("y"), ...scaled },
    margin: { l: 45, r: 5, t: 30, b: 45 },
    showlegend: true,
    legend: { y: 0.95, tracegroupgap: 0, uirevision: colouring.name },
    hovermode: "closest",
    uirevision: search.value || " ", // a new search zooms out, so that its match is in view
  };
  const modeBarButtons = [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]];
  const config = { modeBarButtons, displayModeBar: true, displaylogo: false, responsive: true };
  return Plotly.react(plot, traces, layout, config).then(() => placeLabels(annotations));
}

// Labels are left out where they would cover each other, so zooming in shows more of them.
function placeLabels(marks = plot.layout.annotations.filter((one) => one.bgcolor)) {
  const [x, y] = [plot.layout.xaxis.range, plot.layout.yaxis.range];
  const area = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const [boxes, labels] = [[], []];
  for (const k of new Set([...data.featured, ...everyEgo])) {
    const across = (egos.x[k] - x[0]) / (x[1] - x[0]);
    const up = (egos.y[k] - y[0]) / (y[1] - y[0]);
    if (!isShown(k) || Math.min(across, up) < 0 || Math.max(across, up) > 1) continue;
    const text = short(egos.label[k]);
    const half = 3.3 * text.length + 2;
    for (const yshift of isCrowd ? [9, -9] : [12, -12]) {
      const box = { x: across * area.width, y: up * area.height + yshift, half };
      const covers = (b) => Math.abs(b.x - box.x) < b.half + half && Math.abs(b.y - box.y) < 13;
      if (boxes.some(covers)) continue;
      boxes.push(box);
      const style = { showarrow: false, font: { size: 10, shadow: "auto" } };
      labels.push({ x: egos.x[k], y: egos.y[k], text: plain(text), yshift, ...style });
      break;
    }
    if (labels.length === data.featured.length) break;
  }
  return Plotly.relayout(plot, { annotations: [...labels, ...marks] });
}

for (const { name } of data.colourings) colourBy.add(new Option(name));
for (const { name } of data.periods) period.add(new Option(name));
search.addEventListener("input", draw);
for (const menu of [colourBy, period]) menu.addEventListener("change", draw);
draw().then(() => plot.on("plotly_relayout", (change) => change.annotations || placeLabels()));
