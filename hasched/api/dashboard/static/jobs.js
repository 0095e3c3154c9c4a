// The list of jobs.

import { jobLink } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { PAGE_SIZE, filter, jobBadge, list, moment, progress, prose, search, state } from "./parts.js";
import { number } from "./words.js";

const STATES = ["running", "pending", "updating", "scheduled", "succeeded", "failed", "stopped"];

export const JOB_COLUMNS = [
  ["Job", (job) => h("a.name", { href: jobLink(job.name) }, job.name)],
  ["State", jobBadge],
  ["Progress", jobProgress],
  ["Why", (job) => job.hint, "muted"],
];

const MORE_COLUMNS = [
  ["Kind", (job) => job.kind, "wide"],
  ["Latest", latest, "wide"],
  ["Version", (job) => job.version, "num wide"],
  ["Changed", (job) => moment(job.updated_at), "num wide muted"],
];

export function jobsPage({ q, state, kind, cursor }) {
  const source = read("/v1/jobs", { q, state, kind, cursor, limit: PAGE_SIZE });
  const none = prose(q || state || kind ? "No job matches." : "No jobs. `hasched apply` adds one.");
  const kinds = filter("kind", ["service", "batch"]);
  return [
    h("div.title", h("h1", "Jobs")),
    h(
      "section.card",
      h("div.toolbar", search("Search jobs"), filter("state", STATES), kinds),
      list(source, "job", () => [...JOB_COLUMNS, ...MORE_COLUMNS], (job) => job.name, none),
    ),
  ];
}

export function jobProgress(job) {
  if (job.kind === "batch" && !job.run) return h("span.muted", "no run yet");
  return progress(job.counts, job.kind);
}

function latest({ rollout, counts, run, next_run_at: nextRunAt }) {
  if (rollout?.automatic) return state(null, `version ${rollout.undoes} rolled back`, "warn");
  if (rollout?.stable_version && rollout.state !== "complete") {
    return `${number(rollout.updated)}/${number(counts.wanted)} updated`;
  }
  const next = nextRunAt && h("span.muted", run && ", ", "next ", moment(nextRunAt));
  return [run && `run ${run}`, next];
}
