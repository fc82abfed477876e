// All nodes, by name.

import { Card, get, html, memory, NodeLink, number, parameter, redraw, setParameter, State, Table } from "../common.js";
import { NodeKey } from "../parts/grid.js";

const MORE_ROWS = 200;
let wanted = MORE_ROWS;

export const title = () => "Nodes";
export const load = () => get("status.json");

function filter({ target }) {
  setParameter("q", target.value);
  redraw();
}

function showMore() {
  wanted += MORE_ROWS;
  redraw();
}

export function View({ cluster: { nodes } }) {
  const words = parameter("q").toLowerCase().split(" ").filter(Boolean);
  const has = (node, word) => [node.state, node.group.toLowerCase()].includes(word) || `${node.name} ${node.note}`.toLowerCase().includes(word);
  const found = nodes.filter((node) => words.every((word) => has(node, word)));
  const columns = [
    ["Node", "", (node) => html`<${NodeLink} name=${node.name} />`], ["Group", "", (node) => node.group],
    ["State", "", (node) => html`<${State} state=${node.state} />`], ["CPUs", "number", (node) => node.cpus.join(" of ")],
    ["Load", "number", (node) => node.load], ["Memory", "number", (node) => node.memory.map(memory).join(" of ")],
    nodes.some((node) => node.gpus[1]) && ["GPUs", "number", (node) => node.gpus[1] > 0 && node.gpus.join(" of ")],
    ["Reason", "text reason", (node) => node.note],
  ];
  return html`
    <div class="wide heading">
      <h1>Nodes</h1>
      <input type="search" value=${parameter("q")} onInput=${filter} placeholder="Filter by name, group, state or reason" aria-label="Filter nodes" />
    </div>
    <${Card} wide title=${`${number(found.length)} of ${number(nodes.length)}`} aside=${html`<${NodeKey} nodes=${nodes} />`}>
      <${Table} id="node-list" columns=${columns} rows=${found.slice(0, wanted)} keyOf=${(node) => node.name} />
      ${found.length > wanted && html`<p class="quiet more"><button onClick=${showMore}>Show more</button></p>`}
    <//>`;
}
