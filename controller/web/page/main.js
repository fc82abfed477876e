// Chooses the view by the address, fetches it while the page can be seen, and says how fresh it is.

import { get, html, parameter, ROOT, setParameter } from "./common.js";
import { Controllers } from "./parts/controllers.js";
import { render } from "./vendor/preact.js";
import * as job from "./views/job.js";
import * as node from "./views/node.js";
import * as nodes from "./views/nodes.js";
import * as overview from "./views/overview.js";
import * as usage from "./views/usage.js";

const INTERVAL_MS = 2000;
/** A controller that has been asked for so long is said not to answer, though the request goes on. */
const SILENCE_MS = 4000;
/** Figures that are older are not called live. */
const LIVE_SECONDS = 15;

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const [kind, ...rest] = location.pathname.slice(ROOT.pathname.length).split("/");
const subject = decoded(rest.join("/"));
/** A view has `load`, which gives the server's answer, `title` and `View`. */
const view = { job, node, nodes, usage }[kind] ?? overview;
let latest, timer, silence, requests = 0;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function draw() {
  if (!latest) return;
  const { head, data } = latest;
  setText(byId("cluster"), head.cluster);
  document.title = [view.title(subject), head.cluster, "Muster"].filter(Boolean).join(" · ");
  const notice = (text) => html`<section class="wide"><h1>${view.title(subject)}</h1><p id="notice">${text}</p></section>`;
  if (!data || data.missing) render(notice(data?.missing ?? "Reading its history…"), main);
  else render(html`<${view.View} ...${data} now=${head.read_at} />`, main);
}

/** A screen reader announces every change of a status, even to the same text. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showLink(isLost, text) {
  const read = latest && new Date(latest.head.read_at * 1000).toLocaleTimeString();
  const isLive = !isLost && latest.head.time - latest.head.read_at < LIVE_SECONDS;
  setText(byId("link"), text);
  setText(byId("clock"), !read ? "" : isLive ? `· live at ${read}` : `${isLost ? "Shown" : "·"} as of ${read}`);
  byId("freshness").classList.toggle("lost", isLost);
  main.classList.toggle("stale", isLost);
}

const showSilence = () => showLink(true, "The controller does not answer. Trying again…");

async function refresh() {
  clearTimeout(timer);
  const request = ++requests;
  silence ??= setTimeout(showSilence, SILENCE_MS);
  const list = await get("controllers.json").catch(() => null);
  const answer = list && !list.why_no_leader && (await view.load(subject).catch(() => null));
  // A later request has overtaken this one.
  if (request !== requests) return;
  clearTimeout(silence);
  silence = undefined;
  if (!document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
  byId("controllers").hidden = !(list?.controllers.length > 1 && (view === overview || list.why_no_leader));
  render(byId("controllers").hidden ? null : html`<${Controllers} ...${list} />`, byId("controllers"));
  if (list?.why_no_leader) return showLink(true, "No controller leads. Trying again…");
  if (!answer) return showSilence();
  latest = answer;
  showLink(false, `Muster ${answer.head.version}`);
  draw();
}

for (const link of document.querySelectorAll("nav a")) {
  if (link.pathname === location.pathname) link.setAttribute("aria-current", "page");
}
if (view === overview) {
  byId("find").value = parameter("q");
  byId("find").addEventListener("input", () => {
    setParameter("q", byId("find").value.trim());
    clearTimeout(timer);
    timer = setTimeout(refresh, 200);
  });
  byId("find").form.addEventListener("submit", (event) => {
    event.preventDefault();
    refresh();
  });
}
document.addEventListener("visibilitychange", refresh);
addEventListener("refetch", refresh);
for (const event of ["redraw", "resize"]) addEventListener(event, draw);
refresh();
