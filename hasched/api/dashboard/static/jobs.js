// The list of jobs.

import { fullName, jobLink } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { namespaceFilter, namespaceNames } from "./namespaces.js";
import { PAGE_SIZE, filter, jobBadge, list, moment, progress, prose, search, state } from "./parts.js";
import { number } from "./words.js";

const STATES = ["running", "pending", "updating", "scheduled", "succeeded", "failed", "stopped"];

export const jobKey = (job) => fullName(job.name, job.namespace);

export function jobColumns() {
  return [
    ["Job", (job) => h("a.name", { href: jobLink(jobKey(job)) }, job.name)],
    namespaceNames().length > 1 && ["Namespace", (job) => job.namespace],
    ["State", jobBadge],
    ["Progress", jobProgress],
    ["Why", (job) => job.hint, "muted"],
  ].filter(Boolean);
}

const MORE_COLUMNS = [
  ["Kind", (job) => job.kind, "wide"],
  ["Latest", latest, "wide"],
  ["Version", (job) => job.version, "num wide"],
  ["Changed", (job) => moment(job.updated_at), "num wide muted"],
];

export function jobsPage({ q, state, kind, namespace, cursor }) {
  const source = read("/v1/jobs", { q, state, kind, namespace: namespace || "*", cursor, limit: PAGE_SIZE });
  const isNarrowed = q || state || kind || namespace;
  const none = prose(isNarrowed ? "No job matches." : "No jobs. `hasched apply` adds one.");
  const kinds = filter("kind", ["service", "batch"]);
  return [
    h("div.title", h("h1", "Jobs")),
    h(
      "section.card",
      h("div.toolbar", search("Search jobs"), namespaceFilter(), filter("state", STATES), kinds),
      list(source, "job", () => [...jobColumns(), ...MORE_COLUMNS], jobKey, none),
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
