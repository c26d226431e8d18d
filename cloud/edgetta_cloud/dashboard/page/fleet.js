// Names and reasons come from devices, so they only ever become text nodes.
"use strict";

const REFRESH_MS = 2000;
const SVG = "http://www.w3.org/2000/svg";
const byId = (id) => document.getElementById(id);
const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
const plain = (value) => value.toFixed(2);

// A point is [time, entropy, R, parameter change, bytes up, bytes down].
const CURVES = [
  ["Entropy (not accuracy)", [1], plain],
  ["Gate R", [2], plain],
  ["Parameter change", [3], plain],
  ["Up, and down (dashed)", [4, 5], megabytes],
];

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const row = (...cells) => element("tr", ...cells.map((cell) => element("td", cell)));

function chart([title, columns, format], points) {
  const values = (column) => points.filter((point) => point[column] !== null);
  const top = Math.max(1e-9, ...columns.flatMap((c) => values(c).map((point) => point[c])));
  const start = points[0][0];
  const span = Math.max(1, points.at(-1)[0] - start);
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 -5 100 110");
  svg.setAttribute("preserveAspectRatio", "none");
  for (const column of columns) {
    const line = svg.appendChild(document.createElementNS(SVG, "polyline"));
    const place = (point) => `${(100 * (point[0] - start)) / span},${100 - (100 * point[column]) / top}`;
    line.setAttribute("points", values(column).map(place).join(" "));
  }
  const now = points.at(-1)[columns[0]];
  const caption = element("figcaption", title, element("b", now === null ? "–" : format(now)));
  const scale = element("small", `0 to ${format(top)}, over ${Math.round(span)} s`);
  return element("figure", caption, svg, scale);
}

function groupRow(group, chosen) {
  const connected = group.devices.filter((device) => device.streams);
  const serving = ["cloud", "local", "source"]
    .map((kind) => [connected.filter((device) => device.serving === kind).length, kind])
    .filter(([count]) => count)
    .map((pair) => pair.join(" "));
  const link = element("a", group.name);
  link.href = `#${new URLSearchParams({ group: group.name })}`;
  const state = group.frozen ? "frozen" : group.in_memory ? "active" : "on disk";
  const made = row(
    link, state, connected.length, serving.join(", "), group.version, group.generation,
    group.uploads, megabytes(group.now[4]), megabytes(group.now[5]),
  );
  made.classList.toggle("chosen", group.name === chosen);
  return made;
}

function showGroup(group) {
  byId("name").textContent = group.name;
  const points = [...group.curves, group.now];
  byId("curves").replaceChildren(...CURVES.map((curve) => chart(curve, points)));
  byId("devices").replaceChildren(...group.devices.map((device) => row(
    device.name, device.streams ? "connected" : "absent", device.serving, device.version,
    device.frames, plain(device.entropy),
  )));
  byId("decisions").replaceChildren(...group.decisions.reverse().map((decision) => row(
    new Date(1000 * decision.time_s).toLocaleString(), decision.device || "server",
    decision.kind, decision.reason,
  )));
}

async function status(query = {}) {
  const response = await fetch(`status.json?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  try {
    const fleet = await status();
    const asked = new URLSearchParams(location.hash.slice(1)).get("group");
    const chosen = (fleet.groups.find((group) => group.name === asked) ?? fleet.groups[0])?.name;
    const devices = fleet.groups.flatMap((group) => group.devices).filter((each) => each.streams);
    const lost = fleet.unreachable_learners ? ` · learners out of reach: ${fleet.unreachable_learners}` : "";
    byId("summary").textContent =
      `${fleet.model} · groups: ${fleet.groups.length} · devices connected: ${devices.length}${lost}`;
    byId("groups").replaceChildren(...fleet.groups.map((group) => groupRow(group, chosen)));
    if (chosen) showGroup((await status({ group: chosen })).groups[0]);
    byId("detail").hidden = !chosen;
  } catch (error) {
    byId("summary").textContent = `The server does not answer (${error.message}). This view is old.`;
  }
}

async function keepFresh() {
  await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

addEventListener("hashchange", refresh);
keepFresh();
