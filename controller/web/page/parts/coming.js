// Reservations, maintenance and capacity blocks.

import { Hosts, html, joined, moment, span, Table } from "../common.js";

const MOST_NAMES = 12;

function list(kind, names) {
  const more = names.length > MOST_NAMES ? ` and ${names.length - MOST_NAMES} more` : "";
  return names.length > 0 && `${kind}${names.slice(0, MOST_NAMES).join(", ")}${more}`;
}

export function Coming({ events, now }) {
  const when = ({ start, end }) => (start > now ? `in ${span(start - now)}` : `now, for ${span(end - now)} more`);
  const whose = ({ users, accounts, groups }) => joined([list("", users), list("account ", accounts), list("group ", groups)], "; ");
  const columns = [
    ["Name", "name", (event) => event.name],
    ["Kind", "", (event) => joined([event.kind, event.repeats], ", ")],
    ["Begins", "", when],
    ["From", "", (event) => moment(event.start)],
    ["Until", "", (event) => moment(event.end)],
    ["Nodes", "text", (event) => html`<${Hosts} list=${event.nodes} />`],
    ["For", "text", whose],
  ];
  return html`<${Table} id="coming" columns=${columns} rows=${events} keyOf=${(event) => `${event.kind} ${event.name}`} />`;
}
