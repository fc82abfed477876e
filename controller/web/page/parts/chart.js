// Amounts over time, as steps. The drawing is stretched to its box, and the labels are beside it, so they are not.

import { html, moment, number, span } from "../common.js";

const STEPS = [10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800];
const MOST_TICKS = 5;

/** `layers` each have a class, a name and means, and are stacked. `behind` is drawn from the floor, under them. */
export function Chart({ start, end, interval, layers, behind = [], least = 1, label, small }) {
  const length = Math.max(1, end - start);
  let sums = [];
  const stacked = layers.map((layer) => ({ ...layer, tops: (sums = layer.means.map((mean, at) => mean + (sums[at] ?? 0))) }));
  const top = Math.ceil(Math.max(least, ...behind, ...sums) - 0.01);
  const outline = (tops) => `M0 ${top}${tops.map((value, at) => `V${top - value}H${Math.min(length, (at + 1) * interval)}`).join("")}V${top}Z`;
  const step = STEPS.find((step) => length / step <= MOST_TICKS) ?? length;
  const ticks = Array.from({ length: Math.floor(length / step) + 1 }, (_, at) => at * step);
  const place = (ago) => `${100 - (100 * ago) / length}%`;
  return html`
    <div class=${small ? "chart small" : "chart"} role="img" aria-label=${`${label}, since ${moment(start)}`}>
      <div class="levels"><span>${number(top)}</span><span>0</span></div>
      <svg viewBox=${`0 0 ${length} ${top}`} preserveAspectRatio="none">
        <path class="behind" d=${outline(behind)} />
        ${stacked.reverse().map(({ kind, name, tops }) => html`<path key=${kind} class=${kind} d=${outline(tops)}><title>${name}</title></path>`)}
      </svg>
      ${!small && html`<div class="ticks">${ticks.map((ago) => html`<span style=${{ left: place(ago) }}>${ago ? `−${span(ago)}` : "now"}</span>`)}</div>`}
    </div>`;
}
