// The table of jobs, with each one's reason for waiting.

import { byId, element, number, span } from "./common.js";

const REASONS = {
  Resources: "Waiting for nodes to fall free",
  Priority: "Other jobs are ahead of it",
  Dependency: "Waiting for another job",
  DependencyNeverSatisfied: "Depends on a job that did not end as required",
  JobHeldUser: "Held by its owner",
  JobHeldAdmin: "Held by an administrator",
  BeginTime: "Its begin time has not come",
  Licenses: "Waiting for licences",
  Reservation: "Waiting for its reservation",
  PartitionDown: "Its partition is down",
  PartitionTimeLimit: "Asks for more time than its partition allows",
  PartitionNodeLimit: "Asks for a node count that its partition does not allow",
  InvalidAccount: "Its owner does not belong to its account",
  JobArrayTaskLimit: "Its array is at its limit of running tasks",
};
const FIRST_ROWS = 15;
/** The scheduler's full answer for each job whose "why?" is open. */
const explained = new Map();
const expanded = new Set();

async function explain(job, status) {
  if (!explained.delete(job.id)) {
    const causes = await fetch(`why/${job.id}`).then((response) => response.json()).catch(() => ["No answer."]);
    explained.set(job.id, causes);
  }
  drawQueue(status);
}

function expand(part, status) {
  expanded.add(part);
  drawQueue(status);
}

function button(text, action) {
  const made = element("button", "", text);
  made.addEventListener("click", action);
  return made;
}

function whereOrWhy(job, status) {
  if (job.state !== "pending") return [job.nodes.length > 120 ? `${job.nodes.slice(0, 120)}…` : job.nodes];
  const parts = [REASONS[job.reason] ?? (job.reason || "Not yet considered")];
  if (job.gathered) parts.push(`holds ${job.gathered[0]} of ${job.gathered[1]} nodes`);
  if (job.start > status.time) parts.push(`starts in about ${span(job.start - status.time)}`);
  const causes = (explained.get(job.id) ?? []).map((cause) => element("p", "", cause));
  return [parts.join("; "), button(explained.has(job.id) ? "less" : "why?", () => explain(job, status)), ...causes];
}

function row(job, status) {
  const cell = (className, ...children) => element("td", className, ...children);
  const ran = job.limit ? `${span(job.elapsed)} of ${span(job.limit)}` : span(job.elapsed);
  const time = job.state === "pending" ? `waited ${span(status.time - job.submitted)}` : ran;
  return element("tr", "",
    cell("", job.label), cell("name", job.name), cell("", job.user), cell("", job.partition), cell(job.state, job.state),
    cell("number", number(job.node_count)), cell("number", number(job.cpus)), cell("", time), cell("", ...whereOrWhy(job, status)));
}

export function drawQueue(status) {
  // New rows would take away what the reader is about to copy.
  const selection = getSelection();
  if (!selection.isCollapsed && document.querySelector("table").contains(selection.anchorNode)) return;
  for (const part of ["waiting", "started"]) {
    const { found, rows } = status[part];
    const shown = expanded.has(part) ? rows : rows.slice(0, FIRST_ROWS);
    const lines = shown.map((job) => row(job, status));
    if (found > shown.length) {
      const more = shown.length < rows.length ? button("show more", () => expand(part, status)) : " Search to find one.";
      const note = element("td", "quiet", `And ${number(found - shown.length)} more ${part}.`, more);
      note.colSpan = 9;
      lines.push(element("tr", "", note));
    }
    byId(part).replaceChildren(...lines);
  }
  byId("no-jobs").hidden = status.waiting.found + status.started.found > 0;
  byId("no-jobs").textContent = byId("find").value ? "No job matches." : "The queue is empty. Submit a job with sbatch or srun.";
}
