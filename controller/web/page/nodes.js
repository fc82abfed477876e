// The grid of nodes. Cells are made once and then changed in place, which keeps thousands quick.

import { byId, element, memory, number } from "./common.js";

const STATES = ["allocated", "mixed", "idle", "held", "booting", "off", "drained", "down"];
const FEW = 36, MANY = 500;
let layout, cells;

function build(nodes) {
  const grids = new Map();
  cells = nodes.map((node) => {
    if (!grids.has(node.group)) grids.set(node.group, element("div", "grid"));
    const cell = element("div", "node", element("b"), element("span", "", node.name), element("small"));
    return grids.get(node.group).appendChild(cell);
  });
  const sections = [...grids].map(([group, grid]) => {
    const size = grid.childElementCount;
    const heading = element("h3", "", group, element("span", "", `${number(size)} ${size === 1 ? "node" : "nodes"}`));
    return element("div", "", heading, grid);
  });
  byId("nodes").className = nodes.length <= FEW ? "few" : nodes.length > MANY ? "many" : "";
  byId("nodes").replaceChildren(...(nodes.length ? sections : [element("p", "quiet", "No node has joined yet.")]));
}

function describe({ name, state, reason, load, cpus, gpus, memory: [used, all] }) {
  const lines = [`${name}: ${state}`, reason, `${cpus[0]} of ${cpus[1]} CPUs, load ${load}`, `${memory(used)} of ${memory(all)}`];
  return [...lines, gpus[1] ? `${gpus[0]} of ${gpus[1]} GPUs` : ""].filter(Boolean).join("\n");
}

export function drawNodes({ nodes }) {
  const wanted = nodes.map((node) => `${node.group}/${node.name}`).join();
  if (wanted !== layout) build(nodes);
  layout = wanted;
  nodes.forEach((node, at) => {
    const cell = cells[at], title = describe(node);
    if (cell.title === title) return;
    const [square, , note] = cell.children;
    cell.title = title;
    square.className = node.state;
    square.style.setProperty("--share", `${(100 * node.cpus[0]) / Math.max(1, node.cpus[1])}%`);
    const working = ["allocated", "mixed", "idle"].includes(node.state);
    note.textContent = working ? `${node.cpus.join("/")} CPUs, load ${node.load}` : [node.state, node.reason].filter(Boolean).join(": ");
  });
  const counts = STATES.map((state) => [state, nodes.filter((node) => node.state === state).length]);
  byId("node-key").replaceChildren(
    ...counts.flatMap(([state, count]) => (count ? [element("i", state), `${number(count)} ${state} `] : [])),
  );
}
