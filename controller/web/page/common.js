// Markup, figures, addresses and requests. Preact sets every text as text, so none is ever read as markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);
export const ROOT = new URL(".", import.meta.url);
const PATIENCE_MS = 10_000;

export const to = (path) => ROOT.pathname + path;
export const searchFor = (text) => to(`?${new URLSearchParams({ q: text })}`);
export const jobAddress = (address) => to(`job/${address}`);
export const nodeAddress = (name) => to(`node/${encodeURIComponent(name)}`);
export const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** The parsed answer. It throws if there is none in time. */
export async function get(path) {
  const response = await fetch(to(path), { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** A view asks for these when the visitor has changed something: to be drawn again, or first to be fetched again. */
export const redraw = () => dispatchEvent(new Event("redraw"));
export const refetch = () => dispatchEvent(new Event("refetch"));

export function setParameter(name, value) {
  const address = new URL(location);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
export const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);

/** In its two largest units: "2h 5m". */
export function span(seconds) {
  const left = Math.max(0, Math.round(seconds));
  const parts = [[left / 86400, "d"], [(left / 3600) % 24, "h"], [(left / 60) % 60, "m"], [left % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  if (first < 0) return "0s";
  const shown = parts.slice(first, first + 2).filter(([count]) => count >= 1);
  return shown.map(([count, unit]) => Math.floor(count) + unit).join(" ");
}

export function memory(mebibytes) {
  if (mebibytes >= 1 << 20) return `${+(mebibytes / (1 << 20)).toFixed(1)} TiB`;
  if (mebibytes >= 1024) return `${+(mebibytes / 1024).toFixed(mebibytes < 10240 ? 1 : 0)} GiB`;
  return `${+mebibytes.toFixed(mebibytes < 10 ? 1 : 0)} MiB`;
}

const DAY_AND_TIME = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const THIS_YEAR = new Intl.DateTimeFormat(undefined, DAY_AND_TIME);
const OTHER_YEAR = new Intl.DateTimeFormat(undefined, { ...DAY_AND_TIME, year: "numeric" });

/** In the visitor's time zone. */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return "a distant time";
  return (date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : OTHER_YEAR).format(date);
}

export const State = ({ state }) => html`<span class=${`state ${state.replaceAll(" ", "-")}`}>${state}</span>`;
export const JobLink = ({ job }) => html`<a href=${jobAddress(job.address)}>${job.label ?? job.address}</a>`;
export const NodeLink = ({ name }) => html`<a href=${nodeAddress(name)}>${name}</a>`;

/** One node is a link to its page. */
export const Hosts = ({ list }) => (/^[^[,…]+$/.test(list) ? html`<${NodeLink} name=${list} />` : list);

export const Card = ({ id, title, aside, wide, children }) => html`
  <section id=${id} class=${wide ? "wide" : ""}>
    <div class="heading"><h2>${title}</h2>${aside && html`<div class="key">${aside}</div>`}</div>
    ${children}
  </section>`;

/** Pairs of a label and a value. Those without a value are left out. */
export const Facts = ({ facts }) => html`
  <dl class="facts">
    ${facts.map(([label, value]) => (value ? html`<div key=${label}><dt>${label}</dt><dd>${value}</dd></div>` : null))}
  </dl>`;

export const Total = ({ label, value, rest }) => html`<div><dt>${label}</dt><dd>${value}<span>${rest}</span></dd></div>`;

/** `share` is from 0 to 1, or null where nothing was measured. */
export const Meter = ({ label, share, children }) => html`
  <div class="meter">
    <p><span>${label}</span><b>${share === null ? "" : percent(share)}</b></p>
    <div aria-hidden="true"><i style=${{ width: percent(Math.min(1, share ?? 0)) }}></i></div>
    <small>${children}</small>
  </div>`;

/**
 * Each column is a title, a class and a function of a row. A row keeps its elements for as long as its key, so focus,
 * selections and clicks outlast a refresh. On a narrow screen the titles stand beside the values.
 */
export function Table({ id, kind = "", columns, rows, keyOf }) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map(([title, kind, of]) => html`<td class=${kind} data-title=${title}>${of(row)}</td>`);
  return html`
    <table id=${id} class=${kind}>
      <thead><tr>${shown.map(([title, kind]) => html`<th class=${kind} scope="col">${title}</th>`)}</tr></thead>
      <tbody>${rows.map((row) => html`<tr key=${keyOf(row)}>${cells(row)}</tr>`)}</tbody>
    </table>`;
}
