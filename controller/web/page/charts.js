// What is drawn on canvases: use over time, the size of each elastic group, and the plan.

import { byId, element, number, span, sum } from "./common.js";

const AXIS = 18;
const STEPS = [10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800, 2592000];
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

/** Draws the ticks, and returns the function from a time to its place. */
function timeAxis({ pen, width, height }, left, from, until, now, labelled = true) {
  const place = (time) => left + ((width - left - 1) * (time - from)) / (until - from);
  const step = STEPS.find((step) => place(from + step) - left > 70) ?? until - from;
  for (let offset = Math.ceil((from - now) / step) * step; now + offset <= until; offset += step) {
    const x = Math.round(place(now + offset));
    pen.fillStyle = colour("line");
    pen.fillRect(x, 0, 1, height - (labelled ? AXIS : 0));
    pen.fillStyle = colour("quiet");
    pen.textAlign = x > width - 24 ? "right" : "center";
    if (labelled) pen.fillText(offset ? (offset < 0 ? "−" : "+") + span(Math.abs(offset)) : "now", x, height - 7);
  }
  return place;
}

/** Each series is a colour and a function of a sample. Later ones are drawn over earlier ones. */
function areas(canvas, { history, time }, top, series, labelled) {
  const paper = surface(canvas), { pen, height } = paper, left = 44, floor = height - (labelled ? AXIS : 5);
  const place = timeAxis(paper, left, Math.min(history[0]?.time ?? time, time - 60), time, time, labelled);
  const level = (value) => floor - ((floor - 6) * value) / top;
  pen.textAlign = "right";
  pen.fillStyle = colour("quiet");
  for (const value of [0, top]) pen.fillText(number(value), left - 6, level(value));
  pen.fillStyle = colour("line");
  pen.fillRect(left, floor, paper.width, 1);
  for (const [name, of] of series) {
    pen.beginPath();
    pen.moveTo(place(history[0]?.time ?? time), floor);
    history.forEach((sample, at) => {
      pen.lineTo(place(sample.time), level(of(sample)));
      pen.lineTo(place(history[at + 1]?.time ?? time), level(of(sample)));
    });
    pen.lineTo(place(time), floor);
    pen.fillStyle = colour(name);
    pen.fill();
  }
}

export function drawUse(status) {
  const top = Math.max(1, ...status.history.map((sample) => sample.available));
  areas(byId("use"), status, top, [["idle", (sample) => sample.available], ["running", (sample) => sample.allocated]], true);
}

export function drawGroups(status) {
  byId("groups").replaceChildren();
  for (const group of status.groups.filter((group) => group.provider)) {
    const facts = [`${number(group.up)} of ${number(group.max)} on`, group.booting && `${group.booting} booting`, group.held && `${group.held} held`];
    facts.push(`${group.hours[0].toFixed(1)} node-hours used, ${group.hours[1].toFixed(1)} wasted`);
    const canvas = element("canvas");
    byId("groups").append(element("h3", "", group.name, element("span", "", facts.filter(Boolean).join(" · "))), canvas);
    areas(canvas, status, Math.max(1, group.max), [["block", (sample) => sample.groups[group.name] ?? 0]], false);
    const wait = group.backoff_until - status.time;
    if (group.paused || wait > 0) {
      byId("groups").append(element("p", "problem", `${group.paused ? "Paused" : `Next try in ${span(wait)}`}: ${group.error}`));
    }
  }
}

/** Rectangles in units of nodes. Jobs that share a node are stacked within its row. */
function stack(plan, nodes) {
  const taken = new Float32Array(nodes.length);
  return plan.flatMap((bar) => {
    const cpus = sum(bar.nodes, ([first, count]) => sum(nodes.slice(first, first + count), (node) => node.cpus[1]));
    const share = bar.cpus / Math.max(1, cpus);
    return bar.nodes.flatMap(([first, count]) => {
      if (bar.kind !== "running" || share >= 1) return [{ bar, top: first, size: count }];
      return Array.from({ length: count }, (_, offset) => {
        const top = first + offset + Math.min(taken[first + offset], 1 - share);
        taken[first + offset] += share;
        return { bar, top, size: share };
      });
    });
  });
}

function rowLabels({ pen, width }, nodes, row, left) {
  let free = -Infinity;
  pen.textAlign = "right";
  nodes.forEach((node, at) => {
    const opensGroup = node.group !== nodes[at - 1]?.group;
    pen.fillStyle = colour("line");
    if (opensGroup) pen.fillRect(left, at * row, width, 1);
    if (row < 12 && !(opensGroup && at * row >= free)) return;
    pen.fillStyle = colour("quiet");
    pen.fillText(row < 12 ? node.group : node.name, left - 8, at * row + Math.max(6, row / 2), left - 8);
    free = at * row + 12;
  });
}

/** Leaves out the nodes that are off and that nothing claims, so that the rest get the room. */
function inPlay({ plan, nodes }) {
  const kept = nodes.map((node) => node.state !== "off");
  for (const [first, count] of plan.flatMap((bar) => bar.nodes)) kept.fill(true, first, first + count);
  let next = 0;
  const position = kept.map((keep) => (keep ? next++ : next));
  const moved = (bar) => ({ ...bar, nodes: bar.nodes.map(([first, count]) => [position[first], count]) });
  return { plan: plan.map(moved), nodes: nodes.filter((_, at) => kept[at]) };
}

export function drawPlan(status) {
  const { plan, nodes } = inPlay(status), { time } = status;
  const canvas = byId("plan");
  canvas.hidden = !plan.length;
  byId("no-plan").hidden = plan.length > 0;
  if (canvas.hidden) return;
  canvas.style.height = `${Math.min(420, nodes.length * 26) + AXIS}px`;
  const paper = surface(canvas), { pen, width, height } = paper, left = 84, row = (height - AXIS) / nodes.length;
  // Jobs set the horizon, so that a far-off reservation does not squash them.
  const jobs = plan.filter((bar) => bar.cpus);
  const ahead = 1.05 * Math.max(60, ...(jobs.length ? jobs : plan).map((bar) => (bar.end || bar.start + 600) - time));
  const from = time - ahead / 12, place = timeAxis(paper, left, from, time + ahead, time);
  rowLabels(paper, nodes, row, left);

  const colours = Object.fromEntries(["running", "promised", "reserved", "block", "on-running", "text"].map((name) => [name, colour(name)]));
  const boxes = stack(plan, nodes).map(({ bar, top, size }) => {
    const x = place(Math.max(from, bar.start)), gap = size * row > 4 ? 1 : 0;
    return { bar, x, y: top * row + gap, w: Math.max(2, (bar.end ? place(bar.end) : width) - x - 1), h: size * row - gap };
  });
  pen.textAlign = "left";
  for (const { bar, x, y, w, h } of boxes) {
    const solid = bar.kind === "running";
    pen.fillStyle = pen.strokeStyle = colours[bar.kind];
    pen.globalAlpha = solid ? 1 : 0.2;
    pen.fillRect(x, y, w, h);
    pen.globalAlpha = 1;
    if (!solid && h > 3) pen.strokeRect(x + 0.5, y + 0.5, w - 1, h - 1);
    pen.fillStyle = colours[solid ? "on-running" : "text"];
    if (h >= 11 && pen.measureText(bar.label).width < w - 10) pen.fillText(bar.label, x + 5, y + Math.min(h / 2, 13) + 0.5);
  }
  pen.fillStyle = colours.text;
  pen.fillRect(Math.round(place(time)), 0, 1, height - AXIS);

  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const { bar } = boxes.findLast(({ x, y, w, h }) => offsetX >= x && offsetX <= x + w && offsetY >= y && offsetY <= y + h) ?? {};
    const moment = (seconds) => (seconds ? new Date(seconds * 1000).toLocaleString() : "no limit");
    canvas.title = bar ? `${bar.label}\n${moment(bar.start)} to ${moment(bar.end)}` : "";
  };
}
