// The controllers, where there are several.

import { counted, html, joined } from "../common.js";

function describe({ role, may_lead, commits_behind: behind, version }, versionsDiffer) {
  const lag = behind ? `${counted(behind, "commit")} behind` : behind === 0 ? "up to date" : "";
  const facts = [role === "joining" ? "joining, no vote yet" : role, role === "standby" || behind ? lag : ""];
  return joined([...facts, may_lead ? "" : "never leads", versionsDiffer ? version : ""], ", ");
}

export function Controllers({ controllers, seen_from, why_no_leader: why }) {
  const versionsDiffer = new Set(controllers.map((one) => one.version).filter(Boolean)).size > 1;
  const problems = (one) => [one.problem, one.file_differs && "Its muster.toml differs from the configuration in force."];
  const cell = (one) => html`
    <div class="controller" key=${one.name}>
      <b class=${one.role}></b>
      <div>
        <span>${one.name}</span><small>${describe(one, versionsDiffer)}</small>
        ${problems(one).filter(Boolean).map((text) => html`<p class="problem">${text}</p>`)}
      </div>
    </div>`;
  const alarm = why && `${why[0].toUpperCase()}${why.slice(1)}. Running jobs go on, and nothing starts.`;
  return html`
    <div class="heading"><h2>Controllers</h2><div class="key">as ${seen_from} sees them</div></div>
    <div id="controller-list">${controllers.map(cell)}</div>
    <p id="no-leader" class="problem" role="alert" hidden=${!why}>${alarm}</p>`;
}
