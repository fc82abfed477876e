// Tables of jobs, with each one's reason for waiting or its cause of ending.

import { get, Hosts, html, JobLink, joined, moment, number, refetch, span, State, Table } from "../common.js";

const MOST_OPEN = 10;
/** By job id: the scheduler's latest answer for each job whose "why?" is open, or null until there is one. */
const explained = new Map();

/** With each refresh of the rows, so that an answer never contradicts its row. */
export async function loadExplanations() {
  const load = async (id) => {
    const { data } = await get(`data/why/${id}`);
    if (data && data.state !== "pending") explained.delete(id);
    else if (explained.has(id)) explained.set(id, data);
  };
  await Promise.all([...explained.keys()].map(load));
}

function toggle(id) {
  if (!explained.delete(id)) explained.set(id, null);
  if (explained.size > MOST_OPEN) explained.delete(explained.keys().next().value);
  refetch();
}

export function Why({ why: { causes, start, alternatives }, now }) {
  return html`
    ${causes.map((cause) => html`<p>${cause}.</p>`)}
    ${start > now && html`<p>It should start by ${moment(start)}.</p>`}
    ${alternatives.length > 0 && html`<p>It would start now with <code>${alternatives.join(", or with ")}</code>.</p>`}`;
}

export function waitingSummary(job, now, reason = job.cause) {
  const gathered = job.gathered && `holds ${job.gathered[0]} of ${job.gathered[1]} nodes`;
  return joined([reason, gathered, job.start > now && `starts in about ${span(job.start - now)}`], "; ");
}

function whereOrWhy(job, now) {
  if (job.state !== "pending") return html`${job.cause}${job.cause && job.nodes && " · "}${job.nodes && html`<${Hosts} list=${job.nodes} />`}`;
  const why = explained.get(job.id), isOpen = explained.has(job.id);
  return html`
    ${waitingSummary(why ? { ...job, start: why.start } : job, now, why?.reason)}${" "}
    <button aria-expanded=${isOpen} aria-label=${`Why job ${job.label} waits`} onClick=${() => toggle(job.id)}>${isOpen ? "less" : "why?"}</button>
    ${why && html`<${Why} why=${why} now=${now} />`}`;
}

export const hasEnded = (job) => !["pending", "configuring", "running", "suspended", "completing"].includes(job.state);

function time(job, now) {
  if (job.state === "pending") return `waited ${span(now - job.submitted)}`;
  if (hasEnded(job)) return `${moment(job.end)}, ${job.nodes ? `after ${span(job.elapsed)}` : "never ran"}`;
  return job.limit ? `${span(job.elapsed)} of ${span(job.limit)}` : span(job.elapsed);
}

export function Jobs({ id, rows, now }) {
  const columns = [
    ["Job", "id", (job) => html`<${JobLink} job=${job} />`],
    ["Name", "name", (job) => job.name],
    ["User", "user", (job) => job.user],
    ["Partition", "partition", (job) => job.partition],
    ["State", "status", (job) => html`<${State} state=${job.state} />`],
    ["Nodes", "number", (job) => number(job.node_count)],
    ["CPUs", "number", (job) => number(job.cpus)],
    [rows.every(hasEnded) ? "Ended" : "Time", "time", (job) => time(job, now)],
    [rows.every(hasEnded) ? "How, and where" : "Where, or why not yet", "cause", (job) => whereOrWhy(job, now)],
  ];
  return html`<${Table} id=${id} kind="jobs" columns=${columns} rows=${rows} keyOf=${(job) => `${job.id} ${job.attempt} ${job.submitted}`} />`;
}
