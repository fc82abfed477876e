// The controllers, where there are several.

import { byId, element, number } from "./common.js";

function describe({ role, may_lead, commits_behind: behind, version }, versionsDiffer) {
  const lag = behind ? `${number(behind)} ${behind === 1 ? "commit" : "commits"} behind` : behind === 0 ? "up to date" : "";
  const facts = [role === "joining" ? "joining, no vote yet" : role, role === "standby" || behind ? lag : ""];
  return [...facts, may_lead ? "" : "never leads", versionsDiffer ? version : ""].filter(Boolean).join(", ");
}

export function drawControllers(list) {
  byId("controllers").hidden = !(list?.controllers.length > 1);
  if (byId("controllers").hidden) return;
  const { controllers, seen_from, why_no_leader: why } = list;
  const versionsDiffer = new Set(controllers.map((one) => one.version).filter(Boolean)).size > 1;
  const cell = (one) => {
    const problems = [one.problem, one.file_differs ? "Its muster.toml differs from the configuration in force." : ""];
    const lines = problems.filter(Boolean).map((text) => element("p", "problem", text));
    const text = element("div", "", element("span", "", one.name), element("small", "", describe(one, versionsDiffer)), ...lines);
    return element("div", "controller", element("b", one.role), text);
  };
  byId("seen-from").textContent = `as ${seen_from} sees them`;
  byId("controller-list").replaceChildren(...controllers.map(cell));
  byId("no-leader").hidden = !why;
  byId("no-leader").textContent = why && `${why[0].toUpperCase()}${why.slice(1)}. Running jobs go on, and nothing starts.`;
}
