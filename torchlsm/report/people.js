"use strict";
// Nodes are numbered with the egos first. `view` holds the egos' points in the chosen period.
const data = JSON.parse(document.getElementById("map-data").textContent);
const { labels, contacts } = data;
const N = data.rank.length;
const MOST_ROWS = 50;
const NEAREST = 5;
let view = data.whole;

const point = (k) => (k < N ? [view.x[k], view.y[k]] : [data.alters.x[k - N], data.alters.y[k - N]]);
const isShown = (k) => k >= N || Boolean(view.observed?.[k] ?? true);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// For each node, its contacts, the busiest first.
const ties = labels.map(() => []);
contacts.first.forEach((first, row) => {
  const [second, calls, sent] = [contacts.second[row], contacts.calls[row], contacts.calls_out?.[row]];
  ties[first].push({ other: second, row, calls, sent });
  ties[second].push({ other: first, row, calls, sent: calls - sent });
});

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
// A phone number's digits, without the zeros that come and go with the country code.
const digits = (text) =>
  /^\+?[\d ()./-]+$/.test(text) ? text.replace(/\(0\)|\D/g, "").replace(/^0+/, "") : "";
const spellings = labels.map((label) => [folded(label), digits(folded(label))]);

function matches(typed) {
  if (!typed.trim()) return [];
  const [text, number] = [folded(typed), digits(folded(typed))];
  const isSame = (a, b) => a.length > 5 && b.endsWith(a) && b.length - a.length <= 4;
  const tests = [
    (_, k) => labels[k] === typed.trim(),
    ([own]) => own === text,
    ([, own]) => isSame(own, number) || isSame(number, own),
    ([own, dialled]) => own.includes(text) || (number.length > 2 && dialled.includes(number)),
  ];
  for (const test of tests) {
    const hits = [...labels.keys()].filter((k) => test(spellings[k], k));
    if (hits.length) return hits;
  }
  return [];
}

function about(k) {
  const calls = ties[k].reduce((sum, tie) => sum + tie.calls, 0);
  const volume = counted(ties[k].length, k < N ? "contact" : "line");
  const more = calls > ties[k].length ? `, ${counted(calls, "call")}` : "";
  const level = ({ name, levels, codes }) => `${name}: ${levels[codes[k]] ?? "unknown"}`;
  return [
    labels[k],
    ...(k < N ? data.colourings.map(level) : [data.services.includes(k) ? "Likely a service" : "Alter"]),
    ...(k < N || !data.clusters[k] ? [] : [`Mostly with cluster ${data.clusters[k]}`]),
    ...(isShown(k) ? [] : ["Not observed in this period"]),
    ...(k < N ? [`Prominence rank ${data.rank[k]}`] : []),
    (contacts.areAll ? "" : "At least ") + volume + more,
  ];
}

// Labels are only ever added as text.
function element(tag, children, attributes = {}) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
const link = (k) => element("a", [element("bdi", [labels[k]])], { class: "who", href: "#map" });
const links = (nodes) => nodes.flatMap((k, n) => [n ? ", " : "", link(k)]);

function profile(k) {
  const columns = {
    Contact: ({ other }) => link(other),
    Is: ({ other }) => (other < N ? "ego" : "alter"),
    Cluster: ({ other }) => data.clusters[other],
    Calls: ({ calls }) => calls.toLocaleString("en"),
    ...(contacts.calls_out && { "To them": ({ sent }) => sent, "From them": (tie) => tie.calls - tie.sent }),
    ...(contacts.first_seen && {
      First: ({ row }) => contacts.first_seen[row],
      Last: ({ row }) => contacts.last_seen[row],
    }),
  };
  const row = (tie) =>
    element("tr", Object.entries(columns).map(([name, cell]) => element("td", [cell(tie)], { "data-name": name })));
  const head = element("thead", [element("tr", Object.keys(columns).map((name) => element("th", [name])))]);
  const [x, y] = point(k);
  const nearest = [...labels.keys()]
    .filter((other) => other !== k && isShown(other) && (other < N || ties[other].length > 1))
    .map((other) => [Math.hypot(point(other)[0] - x, data.isLine ? 0 : point(other)[1] - y), other])
    .sort((a, b) => a[0] - b[0])
    .slice(0, NEAREST);
  const rest = `The ${MOST_ROWS} busiest of ${ties[k].length}; contacts.csv has all.`;
  return [
    element("h2", ["Profile of ", element("bdi", [labels[k]])]),
    element("p", [`${about(k).slice(1).join(". ")}.`]),
    element("p", ["Nearest on the map: ", ...links(nearest.map(([, other]) => other)), "."]),
    element("table", [head, element("tbody", ties[k].slice(0, MOST_ROWS).map(row))]),
    element("p", [ties[k].length > MOST_ROWS ? rest : ""], { class: "aside" }),
  ];
}
