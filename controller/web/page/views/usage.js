// Who has used the cluster, over a day, a week or a month.

import { Card, get, html, JobLink, moment, number, parameter, percent, refetch, searchFor, setParameter, span, sum, Table, Total } from "../common.js";
import { Chart } from "../parts/chart.js";

const CHOICES = { period: ["day", "week", "month"], by: ["user", "account"] };
const chosen = (name) => CHOICES[name].find((choice) => choice === parameter(name)) ?? CHOICES[name][0];
const NO_ACCOUNT = "(no account)";

export const title = () => "Usage";
export const load = () => get(`data/usage/${chosen("period")}`);

function Choice({ name, label, prefix = "" }) {
  const choose = (choice) => {
    setParameter(name, choice);
    refetch();
  };
  const button = (choice) => html`<button id=${choice} aria-pressed=${choice === chosen(name)} onClick=${() => choose(choice)}>${prefix}${choice}</button>`;
  return html`<div class="choice" role="group" aria-label=${label}>${CHOICES[name].map(button)}</div>`;
}

/** One who is in both charts has the same colour in each. */
function Use({ usage, resource, name, table }) {
  const { allocated, in_service } = usage[resource], charted = table[resource];
  const colours = [...new Set([...table.cpus, ...table.gpus].map((one) => one.name))];
  const layers = charted.map((one) => ({ kind: `series-${colours.indexOf(one.name) % 9}`, name: one.name || NO_ACCOUNT, means: one.means }));
  const rest = allocated.map((all, at) => Math.max(0, all - sum(charted, (one) => one.means[at] ?? 0)));
  if (rest.some((mean) => mean > 0.05)) layers.push({ kind: "others", name: "others", means: rest });
  const key = [...layers, { kind: "idle", name: "in service" }].map(({ kind, name }) => html`<span key=${kind}><i class=${kind}></i>${name}</span>`);
  return html`
    <${Card} wide id=${`${resource}-chart`} title=${`${name} allocated`} aside=${key}>
      <${Chart} ...${usage} layers=${layers} behind=${in_service} label=${`${name} allocated; the tables below have the totals`} />
    <//>`;
}

function Totals({ id, kind, table: { rows, found }, all, hasGpus, hasIdle }) {
  const name = (row) => (row.name ? html`<a href=${searchFor(`${kind.toLowerCase()}:${row.name}`)}>${row.name}</a>` : NO_ACCOUNT);
  const columns = [
    [kind, "name", name], ["CPU-hours", "number", (row) => number(row.cpus)], ["Of all", "number", (row) => percent(row.cpus / (all || 1))],
    hasGpus && ["GPU-hours", "number", (row) => number(row.gpus)], hasIdle && ["Of them idle", "number", (row) => number(row.idle_gpus)],
  ];
  return html`
    <${Card} title=${`By ${kind.toLowerCase()}`} aside=${found > rows.length && `the largest ${rows.length} of ${number(found)}`}>
      ${rows.length ? html`<${Table} id=${id} columns=${columns} rows=${rows} keyOf=${(row) => row.name} />` : html`<p class="quiet">No job has run in this time.</p>`}
    <//>`;
}

function Shares({ shares: { rows, found } }) {
  const name = (row) => html`<span class=${row.user ? "" : "account"} style=${{ "margin-left": `${row.depth - 1}em` }}>${row.user || row.account}${row.partition && ` in ${row.partition}`}</span>`;
  const columns = [
    ["Account or user", "name", name], ["Share", "number", (row) => percent(row.share)], ["Recent use", "number", (row) => percent(row.usage)],
    ["Fair-share factor", "number", (row) => row.factor?.toFixed(2)],
  ];
  return html`
    <${Card} title="Fair shares" aside=${found > rows.length && `the first ${rows.length} of ${number(found)}; sshare has all`}>
      <${Table} id="shares" columns=${columns} rows=${rows} keyOf=${(row) => `${row.account} ${row.user} ${row.partition}`} />
      <p class="quiet more">Share and use are parts of the account above. A higher factor goes first.</p>
    <//>`;
}

function IdleGpus({ jobs }) {
  const columns = [
    ["Job", "", (job) => html`<${JobLink} job=${job} />`], ["User", "", (job) => job.user], ["GPUs", "number", (job) => number(job.gpus)],
    ["Idle for", "number", (job) => span(job.idle_for)], ["Busy on average", "number", (job) => percent(job.utilisation ?? 0)],
  ];
  return html`
    <${Card} title="Jobs whose GPUs are idle now">
      ${jobs.length ? html`<${Table} id="idle-gpus" columns=${columns} rows=${jobs} keyOf=${(job) => job.address} />` : html`<p class="quiet">None.</p>`}
      <p class="quiet more">A job's idle hours are added to the tables once it has ended.</p>
    <//>`;
}

export function View(usage) {
  const { cpus, gpus, users, accounts } = usage, hasGpus = gpus.held + gpus.free > 0, table = usage[`${chosen("by")}s`];
  // Where no GPU was measured, a 0 would say that none was idle.
  const idle = sum(accounts.rows, (row) => row.idle_gpus);
  const total = (label, { held, free }) => html`
    <${Total} label=${label} value=${number(held)} rest=${held + free > 0 ? ` · ${percent(held / (held + free))} of capacity` : ""} />`;
  return html`
    <div class="wide heading">
      <h1>Usage <span class="quiet">since ${moment(usage.start)}</span></h1>
      <div class="choices"><${Choice} name="period" label="Period" /><${Choice} name="by" label="Colours" prefix="by " /></div>
    </div>
    <dl class="totals wide">
      ${total("CPU-hours allocated", cpus)}${hasGpus && total("GPU-hours allocated", gpus)}
      ${idle > 0 && html`<${Total} label="GPU-hours allocated and idle" value=${number(idle)} />`}
      <${Total} label="Users" value=${number(users.found)} />
    </dl>
    <${Use} usage=${usage} resource="cpus" name="CPUs" table=${table} />
    ${hasGpus && html`<${Use} usage=${usage} resource="gpus" name="GPUs" table=${table} />`}
    <div class="wide halves">
      <${Totals} id="users" kind="User" table=${users} all=${cpus.held} hasGpus=${hasGpus} hasIdle=${idle > 0} />
      <${Totals} id="accounts" kind="Account" table=${accounts} all=${cpus.held} hasGpus=${hasGpus} hasIdle=${idle > 0} />
      <${Shares} shares=${usage.shares} />
      ${hasGpus && html`<${IdleGpus} jobs=${usage.idle_gpu_jobs} />`}
    </div>`;
}
