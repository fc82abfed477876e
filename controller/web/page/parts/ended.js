// Jobs that have ended. History is searched from the latest back, a stretch at a time, and then only what is new is fetched.

import { get, html, moment, redraw } from "../common.js";
import { Jobs } from "./queue.js";

const MORE_ROWS = 50;
/** Stretches that are searched before the visitor is asked whether to go on. */
const FIRST_STRETCHES = 6, MORE_STRETCHES = 40;
/** A job is on record only when its nodes are clear, which may be this many seconds after its end. */
const OVERLAP = 120;
const KEPT_ROWS = 2000;
const keyOf = (job) => `${job.id} ${job.attempt} ${job.submitted}`;

export class Ended {
  rows = [];
  /** `until` is where the search goes on: 0 at first, and null when all of history has been searched. */
  until = 0;
  stretches = FIRST_STRETCHES;

  constructor(query, wanted) {
    Object.assign(this, { query, wanted });
  }

  async fetch(window) {
    const { head, data } = await get(`data/ended?${new URLSearchParams({ q: this.query, ...window })}`);
    this.hasOmitted ||= data.has_omitted;
    return { ...data, time: head.time };
  }

  add(rows) {
    const all = new Map([...this.rows, ...rows].map((job) => [keyOf(job), job]));
    this.rows = [...all.values()].sort((a, b) => b.end - a.end || b.id - a.id);
    if (this.rows.length > KEPT_ROWS + this.wanted) this.until = this.rows.splice(KEPT_ROWS)[0].end;
  }

  /** Nothing waits for it, since a long search must not hold up the rest of the page. */
  async update() {
    if (this.isBusy) return;
    this.isBusy = true;
    this.hasFailed = await this.search().then(() => false, () => true);
    this.isBusy = false;
    redraw();
  }

  async search() {
    if (this.time) {
      const latest = await this.fetch({ from: this.time - OVERLAP });
      // So many have ended that there is a gap behind them.
      if (latest.next_until !== null) [this.rows, this.until] = [[], latest.next_until];
      this.add(latest.rows);
      this.time = latest.time;
    }
    while (this.wantsMore) {
      const older = await this.fetch({ until: this.until });
      this.add(older.rows);
      this.time ??= older.time;
      this.until = older.next_until;
      this.stretches -= 1;
      redraw();
    }
  }

  get wantsMore() {
    return this.until !== null && this.rows.length < this.wanted && this.stretches > 0;
  }

  showMore() {
    this.wanted = Math.min(this.wanted, this.rows.length) + MORE_ROWS;
    this.stretches = MORE_STRETCHES;
    this.update();
    redraw();
  }

  stop() {
    this.stretches = 0;
  }
}

export function EndedJobs({ ended, none, now }) {
  const { rows, wanted, until, wantsMore, hasOmitted, hasFailed } = ended;
  const isFull = rows.length >= wanted, back = until ? ` back to ${moment(until)}` : "";
  const progress = wantsMore ? `Searching${back}…` : until !== null && !isFull ? `Searched${back}.` : !rows.length && none;
  const hasMore = !wantsMore && (until !== null || rows.length > wanted);
  return html`
    ${rows.length > 0 && html`<${Jobs} id="ended" rows=${rows.slice(0, wanted)} now=${now} />`}
    <p class="quiet more" id="more-ended">
      ${hasFailed ? html`<span class="problem">History could not be read. Trying again…</span>` : progress}${" "}
      ${hasOmitted && "Some are left out, since so many ended together or are of one array; an array's page counts all."}${" "}
      ${hasMore && html`<button onClick=${() => ended.showMore()}>${isFull ? "Show more" : "Search further back"}</button>`}
    </p>`;
}
