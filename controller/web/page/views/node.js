// One node.

import { Card, counted, Facts, get, html, JobLink, joined, memory, Meter, moment, number, percent, searchFor, span, State, Table } from "../common.js";
import { Coming } from "../parts/coming.js";
import { Ended, EndedJobs } from "../parts/ended.js";

const MEANINGS = {
  draining: "It takes no new jobs, but still runs some. Do not switch it off yet.",
  drained: "It takes no new jobs, and runs none.",
  reserved: "Only the jobs of its reservation can use it.",
  held: "It is being kept for a job that is gathering its nodes.",
  off: "It is started when a job needs it.",
};
let failed;

export const title = (name) => `Node ${name}`;

export async function load(name) {
  const answer = await get(`data/node/${encodeURIComponent(name)}`);
  if (answer.data?.node) (failed ??= new Ended(`node:${name} failed`, 10)).update();
  return answer;
}

function Tenants({ jobs }) {
  const columns = [
    ["Job", "", ({ job }) => html`<${JobLink} job=${job} />`], ["Name", "name", ({ job }) => job.name], ["User", "", ({ job }) => job.user],
    ["State", "", ({ job }) => html`<${State} state=${job.state} />`], ["CPUs", "number", (own) => number(own.cpus)], ["Cores", "text", (own) => own.cores],
    ["Memory", "number", (own) => memory(own.memory)], ["Time", "", ({ job }) => joined([span(job.elapsed), job.limit && span(job.limit)], " of ")],
  ];
  return html`<${Table} id="tenants" columns=${columns} rows=${jobs} keyOf=${({ job }) => job.id} />`;
}

function Gpus({ gpus }) {
  const use = ({ utilisation, idle_for, gpus }) => {
    if (utilisation === null) return "not measured";
    return joined([`${percent(utilisation)} busy on average${gpus > 1 ? ` over its ${gpus} GPUs` : ""}`, idle_for > 0 && `idle for the last ${span(idle_for)}`], "; ");
  };
  const holder = (job) => html`<div key=${job.address}><${JobLink} job=${job} /> of ${job.user}: ${use(job)}</div>`;
  const columns = [["GPU", "", (gpu) => gpu.index], ["Type", "", (gpu) => gpu.type], ["Use", "text", (gpu) => (gpu.jobs.length ? gpu.jobs.map(holder) : "free")]];
  return html`<${Card} wide title="GPUs"><${Table} id="gpus" columns=${columns} rows=${gpus} keyOf=${(gpu) => gpu.index} /><//>`;
}

function Outages({ outages, now }) {
  const columns = [
    ["From", "", (outage) => moment(outage.start)], ["For", "", (outage) => `${span((outage.end || now) - outage.start)}${outage.end ? "" : ", so far"}`],
    ["Set", "", (outage) => (outage.state === "down" ? "down" : "to drain")], ["Reason", "text", (outage) => outage.reason],
  ];
  return html`<${Table} id="outages" columns=${columns} rows=${outages} keyOf=${(outage) => `${outage.start} ${outage.state} ${outage.reason}`} />`;
}

export function View({ node, note, since, advice, jobs, gpus, coming, outages, failures, now, ...more }) {
  const meter = (label, [used, all], format, rest) => html`
    <${Meter} label=${label} share=${all ? used / all : null}>${joined([`${format(used)} of ${format(all)} allocated`, rest], "; ")}<//>`;
  const isOn = more.free_memory !== null;
  const facts = [
    ["Group", node.group], ["Partitions", more.partitions.join(", ")], ["Features", more.features.join(", ")], ["Architecture", more.arch],
    ["Sockets", more.sockets], ["Up since", isOn && more.boot_time && moment(more.boot_time)], ["Agent", more.version],
    ["Not enforced", more.not_enforced.join(", ")],
  ];
  return html`
    <div class="wide"><h1>Node ${node.name} <${State} state=${node.state} /></h1></div>
    <${Card} id="condition" title="State">
      ${MEANINGS[node.state] && html`<p class="lead">${MEANINGS[node.state]}</p>`}
      ${note && html`<p id="reason"><bdi>${note}</bdi></p>`}
      ${since?.time > 0 && html`<p class="quiet">Set by ${since.user} at ${moment(since.time)}</p>`}
      ${advice && html`<p class="problem">${advice}</p>`}
      <${Facts} facts=${facts} />
    <//>
    <${Card} id="allocated" title="Allocated">
      ${meter("CPUs", node.cpus, number, isOn && `load ${node.load}`)}
      ${meter("Memory", node.memory, memory, isOn && `${memory(more.free_memory)} is free on the host`)}
      ${node.gpus[1] > 0 && meter("GPUs", node.gpus, number)}
    <//>
    <${Card} wide title="Jobs" aside=${html`<a href=${searchFor(`node:${node.name}`)}>All that have run here</a>`}>
      ${jobs.length ? html`<${Tenants} jobs=${jobs} />` : html`<p class="quiet">No job is on it.</p>`}
    <//>
    ${gpus.length > 0 && html`<${Gpus} gpus=${gpus} />`}
    ${coming.length > 0 && html`<${Card} wide title="Reservations and blocks"><${Coming} events=${coming} now=${now} /><//>`}
    <${Card} wide title="Outages" aside=${failures > 0 && `It has failed under a job ${counted(failures, "time")} in the last week`}>
      ${outages.length ? html`<${Outages} outages=${outages} now=${now} />` : html`<p class="quiet">None in the last 30 days.</p>`}
    <//>
    ${failed && html`<${Card} wide title="Jobs that failed here"><${EndedJobs} ended=${failed} none="None." now=${now} /><//>`}`;
}
