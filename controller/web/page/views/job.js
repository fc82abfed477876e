// One job, or one array.

import { Card, counted, Facts, get, Hosts, html, jobAddress, joined, memory, Meter, moment, NodeLink, number, percent, searchFor, span, State, sum, Table } from "../common.js";
import { hasEnded, Jobs, loadExplanations, waitingSummary, Why } from "../parts/queue.js";

const TASK_STATES = ["done", "failed", "cancelled", "running", "suspended", "waiting"];

export const title = (id) => `Job ${id}`;
export const load = async (id) => (await Promise.all([get(`data/job/${encodeURIComponent(id)}`), loadExplanations()]))[0];

function Request({ request, dependency, aside }) {
  const other = ([name, count]) => `${number(count)} ${name.replace("gres/gpu", "GPU").replace("gres/", "").replace("license/", "licence of ")}`;
  const facts = [
    ["Nodes", `${number(request.nodes)}${request.exclusive ? ", not shared" : ""}`], ["Tasks", number(request.tasks)], ["CPUs", number(request.cpus)],
    ["Memory", request.memory ? memory(request.memory) : "its CPUs' share"], ["Also", request.others.map(other).join(", ")],
    ["Time limit", request.limit ? span(request.limit) : "none"], ["Partition", request.partition], ["Account", request.account],
    ["QOS", request.qos], ["Reservation", request.reservation], ["Features", request.constraint], ["On", request.nodelist],
    ["Not on", request.exclude], ["Waits for", dependency],
  ];
  return html`<${Card} id="request" title="Asked for" aside=${aside}><${Facts} facts=${facts} /><//>`;
}

function Use({ use, job }) {
  const unknown = hasEnded(job) ? "Not measured" : "Not measured yet";
  const share = (part, whole) => (part === null || !whole ? null : part / whole);
  const cpu = share(use.cpu_seconds, use.core_seconds);
  const busy = cpu === null ? (use.cpu_seconds === null ? unknown : "Too short to measure") : `${number(cpu * use.cpus)} of ${counted(use.cpus, "CPU")} busy on average`;
  const idle = use.gpus_idle_for > 0 && `idle for the last ${span(use.gpus_idle_for)}`;
  return html`
    <${Card} wide id="used" title="Used">
      <${Meter} label="CPU" share=${cpu}>${busy}<//>
      <${Meter} label="Memory" share=${share(use.peak_memory, use.memory)}>
        ${use.peak_memory === null ? unknown : `${memory(use.peak_memory)} of ${memory(use.memory)} at most`}
      <//>
      ${use.gpus > 0 && html`
        <${Meter} label="GPU" share=${use.gpu_utilisation}>
          ${use.gpu_utilisation === null ? unknown : joined([`${counted(use.gpus, "GPU")}, ${percent(use.gpu_utilisation)} busy on average`, idle], "; ")}
        <//>`}
      ${use.gpu_memory && html`<${Meter} label="GPU memory" share=${share(...use.gpu_memory)}>${use.gpu_memory.map(memory).join(" of ")} at its peak<//>`}
      <${Meter} label="Time" share=${share(job.elapsed, job.limit)}>${span(job.elapsed)}${job.limit ? ` of ${span(job.limit)}` : ", with no limit"}<//>
    <//>`;
}

function Steps({ steps: { rows, found } }) {
  const exit = (step) => (step.exit?.[1] ? `signal ${step.exit[1]}` : step.exit?.[0]);
  const columns = [
    ["Step", "", (step) => step.id], ["Name", "name", (step) => step.name], ["State", "", (step) => html`<${State} state=${step.state} />`],
    ["Exit", "", exit], ["Nodes", "text", (step) => html`<${Hosts} list=${step.nodes} />`], ["Tasks", "number", (step) => number(step.tasks)],
    ["Time", "number", (step) => span(step.elapsed)], ["CPU time", "number", (step) => step.cpu_seconds !== null && span(step.cpu_seconds)],
    ["Peak memory", "number", (step) => step.peak_memory > 0 && memory(step.peak_memory)],
  ];
  return html`
    <${Card} wide title="Steps" aside=${found > rows.length && `the last ${rows.length} of ${number(found)}`}>
      <${Table} id="steps" columns=${columns} rows=${rows} keyOf=${(step) => step.id} />
    <//>`;
}

function Attempts({ attempts }) {
  const columns = [
    ["Attempt", "", (job) => job.attempt + 1], ["State", "", (job) => html`<${State} state=${job.state} />`],
    ["Started", "", (job) => job.state !== "pending" && job.start > 0 && moment(job.start)],
    ["Time", "", (job) => job.state !== "pending" && span(job.elapsed)], ["Nodes", "text", (job) => html`<${Hosts} list=${job.nodes} />`],
    ["How it ended", "text", (job) => hasEnded(job) && job.cause],
  ];
  return html`<${Card} wide title="Attempts"><${Table} id="attempts" columns=${columns} rows=${attempts} keyOf=${(job) => `${job.attempt} ${job.submitted}`} /><//>`;
}

const Name = ({ name, job }) => html`<p class="subtitle"><bdi id="name">${name}</bdi> · <a href=${searchFor(`user:${job.user}`)}>${job.user}</a></p>`;

/** History does not have it, and "why?" asks the scheduler. */
const withoutReason = (job) => ({ ...job, cause: "" });

function ArrayView({ job, name, request, tasks: { counts, failed, failed_rows, running_rows, waiting_rows }, why, asked_by, now }) {
  const states = TASK_STATES.filter((state) => counts[state] || !["cancelled", "suspended"].includes(state));
  const part = (state) => counts[state] && html`<i key=${state} class=${state} style=${{ "flex-grow": counts[state] }}></i>`;
  const shown = (rows, count) => count > rows.length && `the first ${rows.length} of ${number(count)}`;
  return html`
    <div class="wide"><h1>Array ${job.label}</h1><${Name} name=${name} job=${job} /></div>
    <${Card} id="tasks" title=${counted(sum(states, (state) => counts[state] ?? 0), "task")} aside=${`submitted ${moment(job.submitted)}`}>
      <div class="parts" aria-hidden="true">${states.map(part)}</div>
      <p class="key" id="counts">${states.map((state) => html`<span key=${state}><i class=${state}></i>${number(counts[state] ?? 0)} ${state}</span>`)}</p>
      ${failed && html`<p>Failed: <code id="failed-tasks">${failed}</code></p>`}
      ${why?.state === "pending" && html`<div id="why"><h3>Why tasks wait</h3><${Why} why=${why} now=${now} /></div>`}
    <//>
    <${Request} request=${request} aside=${asked_by && `by ${asked_by}; other tasks differ`} />
    ${failed_rows.length > 0 && html`<${Card} wide title="Failed" aside=${shown(failed_rows, counts.failed)}><${Jobs} id="failed" rows=${failed_rows} now=${now} /><//>`}
    ${running_rows.length > 0 && html`<${Card} wide title="Running" aside=${shown(running_rows, counts.running)}><${Jobs} id="running" rows=${running_rows} now=${now} /><//>`}
    ${waiting_rows.length > 0 && html`<${Card} wide title="Waiting"><${Jobs} id="waiting" rows=${waiting_rows.map(withoutReason)} now=${now} /><//>`}`;
}

export function View(data) {
  if (data.tasks) return html`<${ArrayView} ...${data} />`;
  const { job, name, nodes, node_names: names, why, use, steps, attempts, parts, failures, array, leader, advice, now } = data;
  const isWaiting = job.state === "pending", hasRun = !isWaiting && nodes;
  const whole = (id, kind) => id !== null && html`<a href=${jobAddress(id)}>${kind} ${id}</a>`;
  const facts = [
    ["Submitted", moment(job.submitted)], ["Started", hasRun && moment(job.start)],
    [hasEnded(job) ? "Ended" : "Ends by", !isWaiting && job.state !== "suspended" && job.end && moment(job.end)],
    ["Waited", span((hasRun ? job.start : isWaiting ? now : job.end) - job.submitted)], ["Partition", hasRun && job.partition],
    [isWaiting ? "Promised nodes" : "Nodes", names ? names.map((one) => html`<${NodeLink} key=${one} name=${one} />${" "}`) : nodes],
    ["Part of", whole(array, "array") || (!parts.length && whole(leader, "job"))],
  ];
  return html`
    <div class="wide">
      <h1>Job ${job.label} <${State} state=${job.state} /></h1>
      <${Name} name=${name} job=${job} />
    </div>
    <${Card} id="outcome" title=${isWaiting ? "Why it waits" : hasEnded(job) ? "What happened" : "How it stands"}>
      <p id="cause" class="lead">${isWaiting ? waitingSummary(job, now, why?.reason) : job.cause || (job.state === "completed" ? "It completed" : `It is ${job.state}`)}.</p>
      ${why && html`<div id="why"><${Why} why=${why} now=${now} /></div>`}
      ${!why && advice && html`<p>${advice}</p>`}
      ${failures.map(({ node, time, cause }) => html`<p class="problem"><${NodeLink} name=${node} /> failed at ${moment(time)}: ${cause}</p>`)}
      <${Facts} facts=${facts} />
    <//>
    <${Request} ...${data} />
    ${use && html`<${Use} use=${use} job=${job} />`}
    ${parts.length > 0 && html`<${Card} wide title="Its parts"><${Jobs} id="parts" rows=${parts} now=${now} /><//>`}
    ${steps.found > 0 && html`<${Steps} steps=${steps} />`}
    ${attempts.length > 1 && html`<${Attempts} attempts=${attempts} />`}`;
}
