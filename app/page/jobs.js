// The list of jobs, with progress, cancel and delete.

import { call } from "./api.js";
import { byId, element, reporting } from "./dom.js";

export const VERDICTS = { robust: "Robust", non_robust: "Not robust", sat: "Satisfiable", unsat: "Unsatisfiable", unknown: "Unknown" };

export const isActive = (job) => job.state === "queued" || job.state === "running";

export function progressBar({ progress }) {
  return element("progress", progress.done ? { value: progress.done, max: progress.total } : {});
}

export function tally(job) {
  return Object.entries(job.verdicts).flatMap(([verdict, count], index) => [
    index ? ", " : "",
    element("span", { className: verdict }, job.total > 1 ? `${count} ${VERDICTS[verdict].toLowerCase()}` : VERDICTS[verdict]),
  ]);
}

export class JobList {
  #rows = new Map();
  #timer;

  /** `open(id)` shows a job. */
  constructor(open) {
    this.open = open;
  }

  /** Rows are kept and changed in place, so that a click is never lost to a refresh. */
  async refresh() {
    const page = await call("GET", "jobs?limit=50").catch(() => null);
    if (page) {
      this.#rows = new Map(page.items.map((job) => [job.id, this.#rows.get(job.id) ?? this.#row(job)]));
      for (const job of page.items) this.#rows.get(job.id).update(job);
      const [list, items] = [byId("jobs"), [...this.#rows.values()].map((row) => row.item)];
      if (items.length !== list.children.length || items.some((item, i) => item !== list.children[i])) list.replaceChildren(...items);
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.refresh(), page?.items.some(isActive) ? 500 : 5000);
  }

  #row({ id, kind, created }) {
    const [status, action] = [element("span"), element("button")];
    const time = element("time", { className: "hint" }, new Date(created).toLocaleTimeString());
    const show = element("button", { onclick: reporting(() => this.open(id)) }, "Show");
    const update = (job) => {
      const plain = element("span", { className: job.state }, job.state);
      status.replaceChildren(...(job.state === "running" ? [progressBar(job)] : job.state === "done" ? tally(job) : [plain]));
      action.textContent = isActive(job) ? "Cancel" : "Delete";
      action.onclick = reporting(async () => {
        await (isActive(job) ? call("POST", `jobs/${id}/cancel`) : call("DELETE", `jobs/${id}`));
        await this.refresh();
      });
    };
    return { item: element("li", {}, element("span", {}, kind), time, status, show, action), update };
  }
}
