// The front view, and the results of a search.

import { Card, counted, get, html, joined, memory, NodeLink, number, parameter, redraw, span, sum, to, Total } from "../common.js";
import { Chart } from "../parts/chart.js";
import { Coming } from "../parts/coming.js";
import { Ended, EndedJobs } from "../parts/ended.js";
import { Grid, NodeKey } from "../parts/grid.js";
import { Plan } from "../parts/plan.js";
import { Jobs, loadExplanations } from "../parts/queue.js";

const FIRST_ROWS = 15;
let ended, usage, isFetchingUsage, isExpanded;

export const title = () => parameter("q");

export async function load() {
  const query = parameter("q");
  if (ended?.query !== query) {
    ended?.stop();
    ended = new Ended(query, query ? 50 : 10);
  }
  ended.update();
  if (!query) updateUsage();
  const [status] = await Promise.all([get(`status.json?${new URLSearchParams({ q: query })}`), loadExplanations()]);
  return { ...status, data: { ...status.data, query, ended } };
}

/** Beside the rest, since a day of history may take long to add up. */
async function updateUsage() {
  if (isFetchingUsage) return;
  isFetchingUsage = true;
  const isFirst = !usage;
  usage = (await get("data/usage/day").catch(() => null))?.data ?? usage;
  isFetchingUsage = false;
  if (isFirst) redraw();
}

function Totals({ nodes, jobs }) {
  // What is free of a node that is reserved or out of service is not there for others.
  const used = (label, key, format) => {
    const all = sum(nodes, (node) => node[key][node.open ? 1 : 0]);
    return html`<${Total} label=${label} value=${format(sum(nodes, (node) => node[key][0]))} rest=${` of ${format(all)}`} />`;
  };
  return html`
    <dl id="totals" class="totals wide">
      <${Total} label="Nodes open to jobs" value=${number(nodes.filter((node) => node.open).length)} rest=${` of ${number(nodes.length)}`} />
      ${used("CPUs allocated", "cpus", number)}${used("Memory allocated", "memory", memory)}
      ${nodes.some((node) => node.gpus[1]) && used("GPUs allocated", "gpus", number)}
      <${Total} label="Jobs running" value=${number(sum(["configuring", "running", "completing"], (state) => jobs[state] ?? 0))} rest=${jobs.suspended ? ` and ${number(jobs.suspended)} suspended` : ""} />
      <${Total} label="Jobs waiting" value=${number(jobs.pending ?? 0)} />
    </dl>`;
}

function Group({ group, now }) {
  const facts = [`${number(group.up)} of ${number(group.max)} on`, group.booting && `${group.booting} booting`, group.held && `${group.held} held`];
  const hours = `${group.hours[0].toFixed(1)} node-hours used, ${group.hours[1].toFixed(1)} wasted`;
  const wait = group.backoff_until - now, means = usage?.groups[group.name];
  return html`
    <h3>${group.name}<span>${joined([...facts, hours])}</span></h3>
    ${means && html`<${Chart} ...${usage} small layers=${[{ kind: "block", name: "nodes on", means }]} least=${group.max} label=${`Nodes of ${group.name} that are on`} />`}
    ${(group.paused || wait > 0) && html`<p class="problem">${group.paused ? "Paused" : `Next try in ${span(wait)}`}: ${group.error}</p>`}`;
}

const key = (entries) => entries.map(([kind, text]) => html`<span><i class=${kind}></i>${text}</span>`);

function Use({ groups, now }) {
  const layers = usage && [{ kind: "running", name: "allocated", means: usage.cpus.allocated }];
  return html`
    <${Card} id="use" title=${html`<a href=${to("usage")}>CPUs in use</a>`} aside=${key([["running", "allocated"], ["idle", "in service"]])}>
      ${usage ? html`<${Chart} ...${usage} layers=${layers} behind=${usage.cpus.in_service} label="CPUs allocated and in service" />` : html`<p class="quiet chart">Adding up…</p>`}
      ${groups.filter((group) => group.provider).map((group) => html`<${Group} key=${group.name} group=${group} now=${now} />`)}
    <//>`;
}

function Queue({ queue: { waiting, started, unlisted }, query, now }) {
  const shown = ({ rows }) => (isExpanded || query ? rows : rows.slice(0, FIRST_ROWS));
  const rows = [...shown(waiting), ...shown(started)];
  const rest = (part, word) => part.found > shown(part).length && `${number(part.found - shown(part).length)} more ${word}`;
  const more = joined([rest(waiting, "waiting"), rest(started, "started")], " and ");
  const canExpand = isExpanded || waiting.rows.length + started.rows.length > rows.length;
  const toggle = () => {
    isExpanded = !isExpanded;
    redraw();
  };
  const none = query ? "None in the queue." : "The queue is empty. Submit a job with sbatch or srun.";
  return html`
    <${Card} wide title="Queue">
      ${rows.length > 0 && html`<${Jobs} id="queue" rows=${rows} now=${now} />`}
      <p id="more-queue" class="quiet more">
        ${rows.length ? more && `And ${more}; a search finds them.` : none}
        ${unlisted > 0 && ` The last ${counted(unlisted, "job")} of the queue are not searched; squeue lists them.`}${" "}
        ${canExpand && !query && html`<button onClick=${toggle}>${isExpanded ? "Show fewer" : "Show more"}</button>`}
      </p>
    <//>`;
}

function Results({ queue, query, ended, now }) {
  if (queue.problem) return html`<section class="wide"><p id="notice">${queue.problem}</p></section>`;
  const links = queue.nodes.map((name) => html` <${NodeLink} key=${name} name=${name} />`);
  return html`
    <div class="wide" id="meaning">
      <h1>Jobs ${queue.meaning.join(", and ")}</h1>
      ${links.length > 0 && html`<p class="quiet">See also:${links}</p>`}
    </div>
    <${Queue} queue=${queue} query=${query} now=${now} />
    <${Card} wide title="Ended"><${EndedJobs} ended=${ended} none="None has ended." now=${now} /><//>`;
}

export function View({ cluster, queue, query, ended, now }) {
  if (query) return html`<${Results} queue=${queue} query=${query} ended=${ended} now=${now} />`;
  const { nodes, groups, plan } = cluster;
  const kinds = [["running", "running"], ["suspended", "suspended"], ["promised", "promised"], ["reserved", "reserved"], ["block", "capacity block"]];
  return html`
    <${Totals} ...${cluster} />
    <${Card} title="Nodes" aside=${html`<${NodeKey} nodes=${nodes} />`}><${Grid} ...${cluster} /><//>
    <${Use} groups=${groups} now=${now} />
    <${Card} wide title="Plan" aside=${key(kinds.filter(([kind]) => plan.bars.some((bar) => bar.kind === kind)))}>
      <${Plan} plan=${plan} nodes=${nodes} now=${now} />
    <//>
    ${plan.coming.length > 0 && html`
      <${Card} wide title="Reservations and blocks">
        <${Coming} events=${plan.coming} now=${now} />
        ${plan.more_coming > 0 && html`<p class="quiet more">And ${number(plan.more_coming)} later ones, which scontrol show reservation lists.</p>`}
      <//>`}
    <${Queue} queue=${queue} now=${now} />
    <${Card} wide title="Lately ended"><${EndedJobs} ended=${ended} none="No job has ended yet." now=${now} /><//>`;
}
