// The grid of nodes, and those that are out of service.

import { counted, html, joined, memory, nodeAddress, NodeLink, number, percent, State, to } from "../common.js";

const STATES = ["allocated", "mixed", "idle", "held", "reserved", "booting", "off", "draining", "drained", "down"];
const FEW = 36, MANY = 500;

function describe({ name, state, note, load, cpus, gpus, memory: [used, all] }) {
  const lines = [`${name}: ${state}`, note, `${cpus[0]} of ${cpus[1]} CPUs, load ${load}`, `${memory(used)} of ${memory(all)}`];
  return joined([...lines, gpus[1] && `${gpus[0]} of ${gpus[1]} GPUs`], "\n");
}

export const Square = ({ node }) => html`<b class=${node.state} style=${{ "--share": percent(node.cpus[0] / Math.max(1, node.cpus[1])) }}></b>`;

function namedCell(node) {
  const isWorking = node.open && node.state !== "held";
  const note = isWorking ? `${node.cpus.join("/")} CPUs, load ${node.load}` : joined([node.state, node.note], ": ");
  return html`
    <a class="node" key=${node.name} href=${nodeAddress(node.name)} title=${describe(node)}>
      <${Square} node=${node} /><span>${node.name}</span><small>${note}</small>
    </a>`;
}

/** Thousands of stops would trap the keyboard, which has the list of nodes instead. */
const smallCell = (node) => html`
  <a class="node" key=${node.name} href=${nodeAddress(node.name)} title=${describe(node)} tabindex="-1"><${Square} node=${node} /></a>`;

export function NodeKey({ nodes }) {
  const counts = STATES.map((state) => [state, nodes.filter((node) => node.state === state).length]);
  const entry = ([state, count]) => html`<a key=${state} href=${to(`nodes?q=${state}`)}><i class=${state}></i>${number(count)} ${state}</a>`;
  return counts.filter(([, count]) => count).map(entry);
}

function Outages({ nodes, outages: { rows, found } }) {
  const line = ({ first, count, nodes: list }) => {
    const { name, state, note } = nodes[first];
    const link = count === 1 ? html`<${NodeLink} name=${name} />` : html`<a href=${to(`nodes?q=${state}`)}>${list}</a>`;
    return html`<li key=${list}>${link} <${State} state=${state} /> ${note}</li>`;
  };
  return html`
    <h3>Out of service</h3>
    <ul id="outages">${rows.map(line)}${found > rows.length && html`<li><a href=${to("nodes")}>And more</a></li>`}</ul>`;
}

export function Grid({ nodes, groups, outages }) {
  const isFew = nodes.length <= FEW;
  const ofGroup = ({ name, nodes: list }) => {
    const own = nodes.filter((node) => node.group === name);
    return own.length > 0 && html`
      <div key=${name}>
        <h3>${name}<span>${joined([!isFew && list.length < 60 && list, counted(own.length, "node")])}</span></h3>
        <div class="grid" aria-hidden=${!isFew}>${own.map(isFew ? namedCell : smallCell)}</div>
      </div>`;
  };
  return html`
    <div id="nodes" class=${isFew ? "few" : nodes.length > MANY ? "many" : ""}>
      ${nodes.length ? groups.map(ofGroup) : html`<p class="quiet">No node has joined yet.</p>`}
    </div>
    ${!isFew && outages.found > 0 && html`<${Outages} nodes=${nodes} outages=${outages} />`}
    ${!isFew && html`<p class="quiet more"><a href=${to("nodes")}>List all nodes by name</a></p>`}`;
}
