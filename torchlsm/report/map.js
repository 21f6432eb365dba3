"use strict";
const [plot, search, found, colourBy, period, panel] =
  ["plot", "search", "found", "colour-by", "period", "profile"].map((id) => document.getElementById(id));
const GREY = "#8a939e";
const MOST_MATCHES = 12;
const MOST_HOVERED = 8;
const PRINTED = 640; // pixels across, on A4 or Letter
const everyEgo = [...Array(N).keys()];
const isCrowd = N > 300;
const featured = new Set(data.featured);
const mostProminent = Math.max(...data.prominence, 1e-9);
// What the legend has switched off, by legend group. It outlasts any redrawing.
const hidden = new Set(["alters", "uncertainty"]);

// Plotly renders some HTML in its text.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const short = (text) => (text.length > 24 ? `${text.slice(0, 11)}…${text.slice(-12)}` : text);
const size = (k) => (k < N ? (isCrowd ? 3 : 6) + 16 * Math.sqrt(data.prominence[k] / mostProminent) : 7);
const colouring = () => data.colourings[colourBy.selectedIndex];
const code = (k) => (colouring().codes[k] < data.colours.length ? colouring().codes[k] : -1);
const groupOf = (k) => `${colourBy.selectedIndex} ${code(k)}`;
const isVisible = (k) => isShown(k) && (k >= N || !hidden.has(groupOf(k)));
const inLegend = (legendgroup, name) => ({
  legendgroup,
  name,
  showlegend: Boolean(name),
  visible: hidden.has(legendgroup) ? "legendonly" : true,
});

function dots(nodes, marker, text = about) {
  const [x, y] = [0, 1].map((axis) => nodes.map((k) => point(k)[axis]));
  const hovertext = nodes.map((k) => text(k).map(plain).join("<br>"));
  return { x, y, customdata: nodes, mode: "markers", marker, hovertext, hoverinfo: "text", showlegend: false };
}

function lines(paths, line) {
  const points = paths.flatMap((path) => [...path, [null, null]]);
  const [x, y] = [0, 1].map((axis) => points.map((one) => one[axis]));
  return { x, y, mode: "lines", hoverinfo: "skip", showlegend: false, line };
}

function ellipse(k) {
  const [[x, y], [a, b, c, d]] = [point(k), view.axes[k]];
  return Array.from({ length: 49 }, (_, step) => {
    const [cos, sin] = [Math.cos((step * Math.PI) / 24), Math.sin((step * Math.PI) / 24)];
    return [x + a * cos + b * sin, y + c * cos + d * sin];
  });
}

function egoDots(own) {
  const members = everyEgo.filter((k) => code(k) === own && isShown(k));
  const color = data.colours[own] ?? GREY;
  const marker = { color, size: members.map(size), opacity: isCrowd ? 0.6 : 0.9, line: { color: "white", width: 0.5 } };
  const name = `${short(colouring().name)} ${short(colouring().levels[own] ?? "other or unknown")}`;
  return { ...dots(members, marker), ...inLegend(`${colourBy.selectedIndex} ${own}`, plain(name)) };
}

// Alters with the same ties share a spot, and so a dot.
const spots = new Map();
for (let k = N; k < labels.length; k++) {
  const spot = String(point(k));
  if (!spots.has(spot)) spots.set(spot, []);
  spots.get(spot).push(k);
}
function alterDots() {
  const crowd = (k) => spots.get(String(point(k)));
  const text = (k) => {
    const rest = crowd(k).length > MOST_HOVERED ? ["…"] : [];
    const names = crowd(k).slice(0, MOST_HOVERED).map((one) => labels[one]);
    return names.length === 1 ? about(k) : [`${crowd(k).length} alters here`, ...names, ...rest];
  };
  const first = [...spots.values()].map(([k]) => k);
  const marker = { color: GREY, opacity: 0.5, size: first.map((k) => 3 + Math.min(Math.sqrt(crowd(k).length), 12)) };
  return { ...dots(first, marker, text), ...inLegend("alters", "Alters") };
}

function pathsSoFar() {
  const past = data.periods.slice(0, period.selectedIndex);
  const path = (k) => past.filter((one) => one.observed[k]).map((one) => [one.x[k], one.y[k]]);
  const paths = past.length ? data.featured.filter(isVisible).map(path) : [];
  return { ...lines(paths, { color: "#1c2530", width: 1.2 }), ...inLegend("paths", "Paths") };
}

// One frame for all periods, so that switching between them moves only the egos.
function frame(axis) {
  if (!data.periods.length) return {};
  const values = data.periods.flatMap((one) => one[axis].filter((_, k) => one.observed[k]));
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  return { range: [low - 1, high + 1] };
}

function show(hits) {
  const listed = hits.slice(0, MOST_MATCHES);
  const ending = hits.length > MOST_MATCHES ? ", …" : ".";
  if (hits.length > 1) found.replaceChildren(`${hits.length} labels match: `, ...links(listed), ending);
  else if (hits.length) found.textContent = about(hits[0]).join(" · ");
  else found.textContent = search.value.trim() ? "No label on the map matches." : "";
  panel.hidden = hits.length !== 1;
  panel.replaceChildren(...(panel.hidden ? [] : profile(hits[0])));
  return listed;
}

// A long legend makes the figure taller, so that the map keeps its size.
function makeRoom(width) {
  const entries = 5 + Math.min(colouring().levels.length, data.colours.length + 1);
  const height = Math.min(600, 1.1 * width) + 20 * Math.ceil(entries / Math.max(1, Math.floor(width / 200)));
  plot.style.height = `${height}px`;
  return height;
}

function draw() {
  view = data.periods[period.selectedIndex - 1] ?? data.whole;
  const marked = show(matches(search.value));
  const reached = marked.length === 1 ? ties[marked[0]].map(({ other }) => other).filter(isShown) : [];
  const named = data.named.filter((k) => k >= N);
  const [open, black] = [{ symbol: "diamond", color: "white", line: { color: "#1c2530", width: 1 } }, { color: "black" }];
  const traces = [
    alterDots(),
    {
      ...lines(view.ties.filter((tie) => tie.every(isVisible)).map((tie) => tie.map(point)), { color: "#66666644", width: 0.7 }),
      ...inLegend("ties", "Ties"),
    },
    {
      ...lines(data.featured.filter(isVisible).map(ellipse), { color: "#1f5a9655", width: 1 }),
      ...inLegend("uncertainty", "Uncertainty"),
    },
    pathsSoFar(),
    { ...lines(reached.map((k) => [point(marked[0]), point(k)]), { color: "#c99700", width: 1.3 }), meta: "own ties" },
    dots(reached.filter((k) => k >= N), { color: GREY, size: 5 }),
    ...[...colouring().levels.keys(), -1].map(egoDots),
    { ...dots(named, { ...open, size: 8 }), ...inLegend("named", "Named alters") },
    lines(marked.filter((k) => k < N).map(ellipse), { ...black, width: 1.2 }),
    { ...dots(marked, { ...black, symbol: "circle-open", size: marked.map((k) => size(k) + 6) }), meta: "found" },
    dots(marked.filter((k) => k >= N), { ...black, size: 7 }),
  ].filter((trace) => trace.x.length);
  const annotations = marked.map((k) => {
    const [x, y] = point(k);
    return { x, y, text: plain(short(labels[k])), ax: 30, ay: -40, bgcolor: "#fff3b0", bordercolor: "black" };
  });
  const axis = { zeroline: false, gridcolor: "#eef1f5", showticklabels: true };
  const scaled = data.isLine ? { visible: false } : { scaleanchor: "x" };
  const layout = {
    annotations,
    height: makeRoom(plot.clientWidth),
    xaxis: { ...axis, ...frame("x") },
    yaxis: { ...axis, ...frame("y"), ...scaled },
    margin: { l: 25, r: 5, t: 30, b: 5 },
    showlegend: true,
    legend: { orientation: "h", y: -0.05, yanchor: "top", tracegroupgap: 0, itemsizing: "constant", itemdoubleclick: false },
    hovermode: "closest",
    uirevision: search.value || " ", // a new search zooms out, so that its match is in view
  };
  const modeBarButtons = [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]];
  const config = { modeBarButtons, displayModeBar: true, displaylogo: false, responsive: true };
  return Plotly.react(plot, traces, layout, config).then(() => placeLabels(annotations));
}

// A label takes the nearest place that covers no dot and no other label, so zooming in shows more
// of them. Those whom the findings name go further out, with a line, and are never left out.
function placeLabels(marks = plot.layout.annotations.filter((one) => one.bgcolor)) {
  const [x, y] = [plot.layout.xaxis.range, plot.layout.yaxis.range];
  const area = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const box = (k) => ({
    x: ((point(k)[0] - x[0]) / (x[1] - x[0])) * area.width,
    y: ((point(k)[1] - y[0]) / (y[1] - y[0])) * area.height,
    w: size(k) / 2,
    h: size(k) / 2,
  });
  const isInside = (b, w = b.w, h = b.h) => b.x >= w && b.x <= area.width - w && b.y >= h && b.y <= area.height - h;
  const named = data.named.filter((k) => k < N || !hidden.has("named"));
  const byRank = everyEgo.toSorted((a, b) => data.rank[a] - data.rank[b]);
  const nodes = [...new Set([...named, ...byRank])].filter((k) => isVisible(k) && isInside(box(k), 0, 0));
  const [taken, placed] = [nodes.slice(0, 2000).map(box), []];
  for (const k of nodes.slice(0, named.length + 2 * data.featured.length)) {
    const [own, text, isNamed] = [box(k), short(labels[k]), named.includes(k)];
    const [w, h] = [3.4 * text.length + 1, 6.5];
    const places = (isNamed ? [1, 12, 25, 45, 70, 100] : [1]).flatMap((gap) =>
      [[0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, 1], [1, -1], [-1, -1]].map(([across, up]) => {
        const reach = (own.w + gap) * (across && up ? 0.75 : 1);
        return { x: own.x + across * (reach + w), y: own.y + up * (reach + h), w, h, gap };
      }),
    );
    const covers = (a, b) => Math.abs(a.x - b.x) < a.w + b.w && Math.abs(a.y - b.y) < a.h + b.h;
    const place = places.find((one) => isInside(one) && !taken.some((b) => covers(one, b))) ?? (isNamed && places[0]);
    if (!place) continue;
    taken.push(place);
    const [dx, dy] = [place.x - own.x, place.y - own.y];
    const pointer = { ax: dx, ay: -dy, arrowhead: 0, arrowwidth: 0.7, arrowcolor: "#4a5563", standoff: own.w };
    const where = place.gap > 1 ? pointer : { showarrow: false, xshift: dx, yshift: dy };
    const font = { size: 10, shadow: "auto", weight: isNamed ? 700 : 400 };
    placed.push({ x: point(k)[0], y: point(k)[1], text: plain(text), borderpad: 0, font, ...where });
  }
  return Plotly.relayout(plot, { annotations: [...placed, ...marks] });
}

function find(label) {
  search.value = label;
  draw();
}

for (const { name } of data.colourings) colourBy.add(new Option(name));
for (const { name } of data.periods) period.add(new Option(name));
search.addEventListener("input", draw);
for (const menu of [colourBy, period]) menu.addEventListener("change", draw);
document.addEventListener("click", ({ target }) => target.closest(".who") && find(target.closest(".who").textContent));
// After Back, the browser puts the controls as they were, and says nothing.
window.addEventListener("pageshow", () => setTimeout(draw));
window.addEventListener("beforeprint", () => Plotly.relayout(plot, { width: PRINTED, height: makeRoom(PRINTED) }));
window.addEventListener("afterprint", draw);
draw().then(() => {
  plot.on("plotly_relayout", (change) => change.annotations || placeLabels());
  plot.on("plotly_click", ({ points: [{ customdata }] }) => customdata >= 0 && find(labels[customdata]));
  plot.on("plotly_legendclick", ({ data: traces, curveNumber }) => {
    const group = traces[curveNumber].legendgroup;
    if (!hidden.delete(group)) hidden.add(group);
    draw();
    return false;
  });
});
