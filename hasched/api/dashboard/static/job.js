// One job: its heading and tabs, its summary, and its tasks and runs.

import { fullName, jobLink, jobPath, linkTo, taskSearch } from "./address.js";
import { h } from "./dom.js";
import { eventList, eventsCard } from "./events.js";
import { jobKey, jobProgress } from "./jobs.js";
import { read } from "./live.js";
import { logsTab } from "./logs.js";
import {
  PAGE_SIZE, bar, card, chips, empty, facts, filter, jobBadge, list, loaded, moment, narrowedBy,
  portChips,
  progress, search, state, table, toneOf,
} from "./parts.js";
import { specTab, versionsTab } from "./versions.js";
import { whyCard } from "./why.js";
import { amount, fate, number, spaced, span, taskState } from "./words.js";

const TASK_STATES = [
  "running", "launching", "stopping", "unreachable", "succeeded", "failed", "killed", "lost",
];
const RANKS_DRAWN = 64;

// Each takes the job's document, with the full name as its `name`.
const TABS = {
  summary: summaryTab,
  tasks: tasksTab,
  logs: logsTab,
  runs: runsTab,
  versions: versionsTab,
  spec: specTab,
  events: (job, query) => eventsCard(query, job.name),
};

export function jobPage(name, tab = "summary", query) {
  const source = read(jobPath(name));
  const job = source.error && !source.error.isOutage ? null : source.data;
  const link = (each) => {
    const href = jobLink(name, each === "summary" ? null : each);
    return h("a", { key: each, href, "aria-current": each === tab && "page" }, each);
  };
  const names = Object.keys(TABS).filter((each) => each !== "runs" || job?.kind === "batch");
  const content = names.includes(tab) ? TABS[tab] : () => empty("A job has no such page.");
  return [
    h(
      "div.title",
      h("a.crumb", { href: linkTo(["jobs"]) }, "Jobs"),
      h("h1", name),
      job && [
        jobBadge(job),
        h("span.muted", `${job.kind}, version ${job.version}`),
        h("div.aside", jobProgress(job)),
      ],
    ),
    loaded(source, () => [
      h("nav.tabs", { "aria-label": "Job" }, names.map(link)),
      h("div.page", { key: tab }, content({ ...job, name: jobKey(job) }, query)),
    ]),
  ];
}

function summaryTab(job) {
  const events = read("/v1/events/recent", { job: job.name, limit: 6 });
  const allEvents = h("a", { href: jobLink(job.name, "events") }, "All events");
  return h(
    "div.columns",
    h(
      "div",
      whyCard(job),
      card("Recent events", allEvents, loaded(events, eventList)),
    ),
    h("div", job.rollout && rolloutCard(job), ranksCard(job), detailsCard(job)),
  );
}

function rolloutCard({ name, rollout, counts, version }) {
  const isOver = rollout.state === "complete";
  const undone = rollout.undoes && [
    `version ${rollout.undoes}`,
    rollout.automatic && ", which was overdue",
    rollout.restores && `, by restoring version ${rollout.restores}`,
  ];
  const updated = h(
    "span.meter",
    h("span", `${number(rollout.updated)} of ${number(counts.wanted)} ready`),
    bar([[isOver ? "good" : "busy", rollout.updated]], counts.wanted),
  );
  const stable = rollout.stable_version;
  return card(
    "Rollout",
    state(rollout.state),
    facts([
      [`Version ${version}`, updated],
      ["Canaries", rollout.canaries || null],
      ["Deadline", !isOver && rollout.deadline_at && moment(rollout.deadline_at)],
      ["Undoes", undone],
      ["Stable", stable && h("a", { href: jobLink(name, "versions") }, `version ${stable}`)],
    ]),
  );
}

function ranksCard({ name, kind, run, counts }) {
  if (kind === "batch" && !run) return null;
  const scope = kind === "batch" ? { run } : { live: true };
  const source = read(jobPath(name, "/tasks"), { ...scope, limit: 2 * RANKS_DRAWN });
  const cell = (task, rank) => {
    const standing = task ? `${taskState(task)} on ${task.host}, version ${task.version}` : "no task";
    const label = `Rank ${rank}: ${standing}`;
    const href = task ? jobLink(name, "logs", { task: task.id }) : jobLink(name, "tasks", { rank });
    const tone = task ? toneOf(taskState(task)) : "idle";
    return h("li", h("a.state", { href, class: tone, title: label, "aria-label": label }, rank));
  };
  const draw = ({ tasks, next }) => {
    const latest = new Map(tasks.map((task) => [task.rank, task]));
    // The last rank on a full page may have a later task on the next.
    const known = next ? tasks.at(-1).rank : Math.max(counts.wanted, (tasks.at(-1)?.rank ?? -1) + 1);
    const ranks = Array.from({ length: Math.min(known, RANKS_DRAWN) }, (_, rank) => rank);
    if (!ranks.length && !next) return empty("No ranks.");
    return [
      h("ol.ranks", ranks.map((rank) => cell(latest.get(rank), rank))),
      ranks.length < counts.wanted &&
        h("footer.links.muted", `The first ${ranks.length} of ${number(counts.wanted)}`),
    ];
  };
  const all = h("a", { href: jobLink(name, "tasks", { run }) }, "All tasks");
  return card(run ? `Ranks of run ${run}` : "Ranks", all, loaded(source, draw));
}

function scheduleOf({ cron, every, from, until, timezone }) {
  const when = cron ? h("code", cron) : `every ${every}`;
  return [when, ` ${timezone}`, from && `, from ${from}`, until && `, until ${until}`];
}

function detailsCard(job) {
  const { spec, namespace, created_at: createdAt, updated_at: updatedAt, next_run_at: next } = job;
  const some = (items) => items?.length > 0 && h("span.chips", items);
  const link = (name) => h("a", { href: jobLink(fullName(name, namespace)) }, name);
  const links = (jobs) => some(jobs?.map((each) => link(each.job ?? each)));
  const resources = Object.entries(spec.resources ?? {}).filter(([, value]) => value);
  const command = Array.isArray(spec.command) ? JSON.stringify(spec.command) : spec.command;
  return card(
    "Details",
    null,
    facts([
      ["Command", command && h("pre.command", command.trim())],
      ["Image", spec.container?.image],
      ["Init steps", some(spec.init?.map(({ name }) => h("span.chip", name)))],
      ["Sidecars", some(spec.sidecars?.map(({ name }) => h("span.chip", name)))],
      ["Each task", resources.map(([name, value]) => `${amount(name, value)} ${name}`).join(", ")],
      ["Preemptible", spec.preemptible && `yes, at priority ${spec.priority ?? 0}`],
      ["Constraints", some(spec.constraints?.map((each) => h("span.chip", each)))],
      ["Volumes", some(spec.volumes?.map(({ path, size }) => h("span.chip", `${path}=${amount("disk", size)}`)))],
      ["Stopped ranks", job.stopped_ranks?.join(", ")],
      ["Needs", links(spec.needs)],
      ["After", links(spec.after)],
      ["Schedule", spec.schedule && scheduleOf(spec.schedule)],
      ["Must start within", spec.schedule?.start_deadline],
      ["Parameters", spec.params && (some(chips(withRequired(spec.params))) || "none; it runs when triggered")],
      ["Backfill", job.backfill && backfillProgress(job.backfill)],
      ["Next run", next && moment(next)],
      ["Last success", job.last_success_at && moment(job.last_success_at)],
      ["Expires", job.expires_at ? moment(job.expires_at) : spec.expire_after && `${spec.expire_after} after its last run`],
      ["Backoff", spec.backoff && `${spec.backoff.first} to ${spec.backoff.max}`],
      ["Files", some(Object.keys(spec.files ?? {}).map((path) => h("span.chip", path)))],
      ["Limits", some(chips(spec.limits))],
      ["Network", spec.container?.network],
      ["Takes resources", spec.resources_from],
      ["Labels", some(chips(spec.labels))],
      ["Changed", moment(updatedAt)],
      ["Created", moment(createdAt)],
    ]),
  );
}

function withRequired(params) {
  return Object.fromEntries(Object.entries(params).map(([name, value]) => [name, value ?? "(required)"]));
}

function backfillProgress(backfill) {
  const lists = ["succeeded", "failed", "running", "waiting"].filter((each) => backfill[each].length);
  const counts = lists.map((each) => `${number(backfill[each].length)} ${each}`);
  return [state(backfill.state), ` (${counts.join(", ")})`];
}

function runNote(run) {
  const ranks = run.failed_ranks.slice(0, 5).join(", ") + (run.counts.failed > 5 ? ", …" : "");
  return [
    run.reason && spaced(run.reason),
    run.failed_ranks.length && `failed ranks: ${ranks}`,
    run.retried && `retries: ${run.retried}`,
    run.marked && `${number(run.marked)} marked as succeeded`,
    run.backfill && "backfill",
  ].filter(Boolean).join("; ");
}

function tasksTab({ name, kind }, { q, state: wanted, run, rank, cursor }) {
  const query = { state: wanted, run, rank, ...taskSearch(q), cursor, limit: PAGE_SIZE };
  const source = read(jobPath(name, "/tasks"), query);
  const logs = (task) => h("a.id", { href: jobLink(name, "logs", { task: task.id }) }, task.id);
  const columns = [
    kind === "batch" && ["Run", (task) => task.run, "num wide"],
    ["Rank", (task) => task.rank, "num"],
    ["State", (task) => state(taskState(task))],
    ["Task", logs],
    ["Host", (task) => task.host, "wide"],
    ["Ports", (task) => h("span.chips", portChips(task)), "wide"],
    ["Attempt", (task) => task.attempt, "num wide"],
    ["Version", (task) => task.version, "num wide"],
    ["Launched", (task) => moment(task.launched_at), "num wide muted"],
    ["Note", (task) => fate(task) || (task.healthy && !task.ended_at && "healthy"), "note"],
  ].filter(Boolean);
  return h(
    "section.card",
    h(
      "div.toolbar",
      search("Search by rank, task ID or host"),
      filter("state", TASK_STATES),
      narrowedBy("run"),
      narrowedBy("rank"),
    ),
    list(source, "task", () => columns, (task) => task.id, "No tasks."),
  );
}

function runsTab({ name }) {
  const tasks = (run) => jobLink(name, "tasks", { run: run.number });
  const columns = [
    ["Run", (run) => h("a.name", { href: tasks(run) }, `Run ${run.number}`)],
    ["State", (run) => state(run.state)],
    ["Progress", (run) => run.state !== "skipped" && progress(run.counts, "batch")],
    ["Version", (run) => run.version, "num wide"],
    ["Started", (run) => moment(run.started_at), "num wide muted"],
    ["Took", (run) => span(run.started_at, run.ended_at ?? Date.now()), "num wide"],
    ["Note", (run) => [h("span.chips", chips(run.params)), " ", runNote(run)], "note"],
  ];
  const draw = ({ runs }) =>
    runs.length ? table("runs", columns, runs.toReversed(), (run) => run.number) : empty("No runs.");
  return h("section.card", loaded(read(jobPath(name, "/runs")), draw));
}
