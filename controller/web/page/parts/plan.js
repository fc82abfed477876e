// The plan: a row for each node, and a bar for each claim on it. Time is drawn ever closer together, so that jobs of
// minutes can be read beside one of weeks.

import { counted, html, jobAddress, JobLink, moment, span } from "../common.js";

const AXIS = 18, ROW = 28, MOST_HEIGHT = 460, LETTER = 6.3;
const TICKS = [60, 300, 900, 1800, 3600, 7200, 14400, 28800, 43200, 86400, 172800, 345600, 604800, 1209600, 2592000, 7776000, 31536000];
/** A reservation that begins later is only listed. */
const REACH = 7 * 86400;
/** Of a row, so that a bar can have its label. */
const LEAST_SHARE = 0.45;
const isJob = (bar) => bar.address !== null;

/** Leaves out the nodes that are off and that nothing claims, so that the rest get the room. */
function inPlay(bars, nodes) {
  const kept = nodes.map((node) => node.state !== "off");
  for (const [first, count] of bars.flatMap((bar) => bar.nodes)) kept.fill(true, first, first + count);
  let next = 0;
  const position = kept.map((keep) => (keep ? next++ : next));
  const moved = (bar) => ({ ...bar, nodes: bar.nodes.map(([first, count]) => [position[first], count]) });
  return [bars.map(moved), nodes.filter((_, at) => kept[at])];
}

/** The function from seconds ahead to a part of the width, and the last time that is drawn. */
function scale(bars, now) {
  const ends = bars.filter(isJob).map((bar) => (bar.end || Math.max(now, bar.start) + 600) - now);
  const events = bars.filter((bar) => !isJob(bar)).map((bar) => Math.min(bar.end - now, Math.max(3600, 2 * (bar.start - now))));
  const all = [...ends, ...events].map((ahead) => Math.max(60, ahead)).sort((a, b) => a - b);
  const horizon = 1.15 * all.at(-1), knee = all[Math.floor(all.length / 10)];
  return [(ahead) => Math.log1p(Math.min(horizon, Math.max(0, ahead)) / knee) / Math.log1p(horizon / knee), horizon];
}

/** The jobs of one node, in order of start. Those that overlap in time get lanes, as high as their parts of the node. */
function intoLanes(claims, node) {
  const boxes = [];
  let lanes = [], members = [], end = -Infinity;
  const flush = () => {
    const total = Math.max(1, lanes.reduce((all, lane) => all + lane.share, 0));
    let top = 0;
    for (const lane of lanes) [lane.top, top] = [top, top + lane.share / total];
    boxes.push(...members.map(([bar, lane]) => ({ bar, top: node + lane.top, size: lane.share / total })));
    [lanes, members] = [[], []];
  };
  for (const { bar, share } of claims.sort((a, b) => a.bar.start - b.bar.start)) {
    if (bar.start >= end) flush();
    const lane = lanes.find((lane) => lane.end <= bar.start) ?? lanes[lanes.push({ share: 0 }) - 1];
    Object.assign(lane, { end: bar.end || Infinity, share: Math.max(lane.share, share) });
    members.push([bar, lane]);
    end = Math.max(end, lane.end);
  }
  flush();
  return boxes;
}

/** Rectangles in units of nodes. */
function layOut(bars, nodes, hasLanes) {
  const whole = (bar) => bar.nodes.map(([top, size]) => ({ bar, top, size }));
  if (!hasLanes) return bars.flatMap(whole);
  const claims = nodes.map(() => []);
  for (const bar of bars.filter(isJob)) {
    const own = bar.nodes.flatMap(([first, count]) => Array.from({ length: count }, (_, at) => first + at));
    const cpus = own.reduce((all, at) => all + nodes[at].cpus[1], 0);
    const share = Math.min(1, Math.max(LEAST_SHARE, (bar.cpus ?? cpus) / Math.max(1, cpus)));
    for (const at of own) claims[at].push({ bar, share });
  }
  const boxes = [], last = new Map();
  for (const box of claims.flatMap(intoLanes)) {
    const above = last.get(box.bar);
    if (above && Math.abs(above.top + above.size - box.top) < 1e-6) above.size += box.size;
    else last.set(box.bar, boxes[boxes.push(box) - 1]);
  }
  return [...bars.filter((bar) => !isJob(bar)).flatMap(whole), ...boxes];
}

const cut = (text, width) => (text.length * LETTER <= width ? text : width < 3 * LETTER ? "" : `${text.slice(0, width / LETTER - 1)}…`);

function rowLabels(nodes, row, left, width) {
  let free = -Infinity;
  return nodes.flatMap((node, at) => {
    const opensGroup = node.group !== nodes[at - 1]?.group, y = at * row;
    const line = opensGroup ? [html`<line x1=${left} x2=${width} y1=${y} y2=${y} />`] : [];
    if (row < 12 && !(opensGroup && y >= free)) return line;
    free = y + 12;
    return [...line, html`<text class="row" x=${left - 8} y=${y + Math.max(6, row / 2)}>${cut(row < 12 ? node.group : node.name, left - 8)}</text>`];
  });
}

function Drawing({ bars: all, nodes: allNodes, now }) {
  const [bars, nodes] = inPlay(all, allNodes), [part, horizon] = scale(bars, now);
  const width = Math.max(280, document.querySelector("main").clientWidth - 34), left = width < 500 ? 56 : 84;
  const height = Math.min(MOST_HEIGHT, nodes.length * ROW), row = height / nodes.length;
  const place = (time) => left + (width - left) * part(time - now);
  let lastTick = left;
  const hasRoom = (ahead) => ahead <= horizon && place(now + ahead) - lastTick > 48 && (lastTick = place(now + ahead)) < width - 14;
  const tick = (ahead) => html`
    <line x1=${place(now + ahead)} x2=${place(now + ahead)} y2=${height} />
    <text class="tick" x=${place(now + ahead)} y=${height + 11}>${ahead ? `+${span(ahead)}` : "now"}</text>`;
  const box = ({ bar, top, size }) => {
    const x = place(bar.start), gap = size * row > 4 ? 1 : 0, y = top * row + gap, h = size * row - gap;
    const w = Math.max(2, (bar.end ? place(bar.end) : width) - x - 1);
    const end = bar.end ? `to ${moment(bar.end)}` : bar.kind === "suspended" ? "and suspended" : "with no time limit";
    // A reservation's name is at its foot, since jobs may run in it.
    const labelY = isJob(bar) ? y + Math.min(h / 2, 13) : y + h - Math.min(h / 2, 9);
    return html`
      <a key=${`${bar.kind} ${bar.label} ${Math.floor(top)}`} class=${`bar ${bar.kind}`} href=${bar.address && jobAddress(bar.address)} tabindex="-1">
        <title>${`${bar.label}\n${moment(bar.start)} ${end}`}</title>
        <rect x=${x} y=${y} width=${w} height=${h} />
        ${h >= 10.5 && html`<text x=${x + 5} y=${labelY + 0.5}>${cut(bar.label, w - 8)}</text>`}
      </a>`;
  };
  return html`
    <svg id="plan" width=${width} height=${height + AXIS} role="img" aria-label="Which job has which nodes, over time. The lists below say the same.">
      <g>${[0, ...TICKS.filter(hasRoom)].map(tick)}${rowLabels(nodes, row, left, width)}</g>
      <g>${layOut(bars, nodes, row >= 3).map(box)}</g>
    </svg>`;
}

export function Plan({ plan: { bars, undated, undrawn }, nodes, now }) {
  const near = bars.filter((bar) => bar.nodes.length && (isJob(bar) || bar.start < now + REACH));
  const waits = (job) => html`
    <p class="quiet more undated" key=${job.id}>
      Job <${JobLink} job=${job} /> is next on ${job.nodes}, but has no start time: it waits for a job that has no time limit, or is suspended.
    </p>`;
  return html`
    ${near.length ? html`<${Drawing} bars=${near} nodes=${nodes} now=${now} />` : html`<p id="no-plan" class="quiet">Nothing is running or promised.</p>`}
    ${undated.slice(0, 5).map(waits)}
    ${undated.length > 5 && html`<p class="quiet more">So do others, which the queue lists.</p>`}
    ${undrawn > 0 && html`<p class="quiet more">The smallest ${counted(undrawn, "job")} are not drawn.</p>`}`;
}
