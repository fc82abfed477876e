// Fetches the status while the page is in view, and hands it to each part.

import { drawGroups, drawPlan, drawUse } from "./charts.js";
import { byId, element, memory, number, sum } from "./common.js";
import { drawControllers } from "./controllers.js";
import { drawNodes } from "./nodes.js";
import { drawQueue } from "./queue.js";

const INTERVAL_MS = 2000;
let latest, timer, requests = 0;

function drawTotals({ nodes, jobs }) {
  const total = (label, value, rest = "") =>
    element("div", "", element("dt", "", label), element("dd", "", value, element("span", "", rest)));
  const on = nodes.filter((node) => node.usable > 0);
  const used = (label, key, format, all = (node) => node[key][1]) =>
    total(label, format(sum(on, (node) => node[key][0])), ` of ${format(sum(on, all))}`);
  byId("totals").replaceChildren(
    total("Nodes in service", number(on.length), ` of ${number(nodes.length)}`),
    used("CPUs allocated", "cpus", number, (node) => node.usable),
    used("Memory allocated", "memory", memory),
    ...(nodes.some((node) => node.gpus[1]) ? [used("GPUs allocated", "gpus", number)] : []),
    total("Jobs running", number(jobs.running ?? 0)),
    total("Jobs waiting", number((jobs.pending ?? 0) + (jobs.configuring ?? 0))),
  );
}

function draw() {
  if (!latest) return;
  document.querySelector("main").hidden = false;
  document.title = `${latest.cluster} · Muster`;
  byId("cluster").textContent = latest.cluster;
  for (const part of [drawTotals, drawNodes, drawUse, drawGroups, drawPlan, drawQueue]) part(latest);
}

function showLink(lost, text) {
  byId("link").textContent = text;
  byId("link").classList.toggle("lost", lost);
  document.querySelector("main").classList.toggle("stale", lost);
}

const get = (path) => fetch(path).then((response) => (response.ok ? response.json() : null)).catch(() => null);

async function refresh() {
  clearTimeout(timer);
  const request = ++requests;
  const list = await get("controllers.json");
  const status = list && !list.why_no_leader && (await get(`status.json?find=${encodeURIComponent(byId("find").value)}`));
  // A later request has overtaken this one.
  if (request !== requests) return;
  if (!document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
  drawControllers(list);
  if (list?.why_no_leader) return showLink(true, "No controller leads. Trying again…");
  if (!status) return showLink(true, "The controller does not answer. Trying again…");
  latest = status;
  showLink(false, `Muster ${status.version} · live at ${new Date(status.time * 1000).toLocaleTimeString()}`);
  draw();
}

byId("find").addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
document.addEventListener("visibilitychange", refresh);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
refresh();
