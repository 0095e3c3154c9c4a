// The first page: whether all is well, and where to look if it is not.

import { linkTo } from "./address.js";
import { replicas } from "./api.js";
import { h } from "./dom.js";
import { eventList } from "./events.js";
import { jobColumns, jobKey } from "./jobs.js";
import { read, readCluster } from "./live.js";
import { bar, card, empty, loaded, moment, state, table } from "./parts.js";
import { amount, count, number, resourceName, span, sum } from "./words.js";

const UNSETTLED = ["failed", "pending", "updating"];
const UNSETTLED_SHOWN = 4;
const TILE_ORDER = [
  "failed", "unreachable", "pending", "updating", "launching", "stopping", "running", "scheduled",
  "succeeded", "stopped",
];
const EPOCHS_DRAWN = 20;
const EPOCHS_LISTED = 4;
const MAIN_RESOURCES = ["cpus", "mem"];
const CAUSES = {
  start: "at the start",
  handover: "after a handover",
  crash: "after a crash",
  silence: "after the leader fell silent",
  vacancy: "after a vacancy",
};

export function overviewPage() {
  const cluster = readCluster();
  const epochs = read("/v1/cluster/epochs", {}, 5000);
  const totals = read("/v1/cluster/totals");
  const events = read("/v1/events/recent", { namespace: "*", limit: 8 });
  const more = (section, text) => h("a", { href: linkTo([section]) }, text);
  return [
    cluster.data ? headline(cluster.data, epochs.data?.epochs) : h("h1", "Overview"),
    loaded(totals, tiles),
    h(
      "div.columns",
      h(
        "div",
        card("Jobs to watch", more("jobs", "All jobs"), loaded(totals, unsettledJobs)),
        card("Recent events", more("events", "All events"), loaded(events, eventList)),
      ),
      h(
        "div",
        card("Replicas", null, loaded(cluster, replicaTable)),
        card("Leader changes", null, loaded(epochs, timeline)),
      ),
    ),
  ];
}

function headline(cluster, epochs) {
  const epoch = epochs?.find((each) => each.epoch === cluster.epoch);
  const ready = cluster.replicas.filter((each) => each.role === "standby" && each.reachable).length;
  const leader = cluster.zookeeper && cluster.leader;
  const since = epoch && `, for ${span(epoch.began_at)}`;
  const link = (name, isUp) =>
    isUp ? state("connected", `${name} connected`) : state("gone", `${name} not connected`);
  return h(
    "div.title",
    h("h1", leader ? `${leader} leads` : "No leader is known"),
    leader && h("span.muted", `epoch ${cluster.epoch}`, since),
    h(
      "div.aside",
      state(null, ready ? count(ready, "standby") : "No standby", ready ? "good" : "warn"),
      link("ZooKeeper", cluster.zookeeper || Boolean(cluster.store_error)),
      cluster.zookeeper && link("Mesos", cluster.subscribed),
    ),
  );
}

function tiles({ jobs, tasks, agents, used, total }) {
  const tile = (key, name, figure, detail) =>
    h("div.tile", { key }, h("dt", name), h("dd.figure", figure), h("dd.detail", detail));
  const byState = (counts, link) =>
    Object.entries(counts)
      .filter(([, size]) => size)
      .sort(([a], [b]) => TILE_ORDER.indexOf(a) - TILE_ORDER.indexOf(b))
      .map(([name, size]) => link(name, state(name, `${number(size)} ${name}`)));
  const toJobs = (name, text) => h("a", { href: linkTo(["jobs"], { state: name }) }, text);
  const resource = (name) => {
    const [taken, all] = [used[name] ?? 0, total?.[name]];
    const whole = all > 0 && h("small", ` of ${amount(name, all)}`);
    const gauge = all > 0 && [bar([["accent", taken]], all), `${Math.round((100 * taken) / all)}%`];
    return tile(`used ${name}`, resourceName(name), [amount(name, taken), whole], gauge);
  };
  const inUse = Object.keys(used).filter((name) => used[name] > 0);
  return h(
    "dl.tiles",
    tile("jobs", "Jobs", number(sum(Object.values(jobs))), byState(jobs, toJobs)),
    tile("tasks", "Live tasks", number(sum(Object.values(tasks))), byState(tasks, (_, t) => t)),
    tile("agents", "Agents", number(agents), h("a", { href: linkTo(["agents"]) }, "Use by agent")),
    [...new Set([...MAIN_RESOURCES, ...inUse])].map(resource),
  );
}

function unsettledJobs(totals) {
  const states = UNSETTLED.filter((name) => totals.jobs[name]);
  const pages = states.map((name) => read("/v1/jobs", { namespace: "*", state: name, limit: UNSETTLED_SHOWN }));
  const jobs = pages.flatMap((page) => page.data?.jobs ?? []);
  if (!states.length) {
    return empty("No job has failed, waits or is updating.");
  }
  const rest = states
    .filter((name) => totals.jobs[name] > UNSETTLED_SHOWN)
    .map((name) => {
      const text = `All ${number(totals.jobs[name])} ${name}`;
      return h("a", { href: linkTo(["jobs"], { state: name }) }, text);
    });
  return [
    jobs.length ? table("jobs", jobColumns(), jobs, jobKey) : empty("Loading…"),
    rest.length > 0 && h("footer.links", rest),
  ];
}

function replicaTable(cluster) {
  const listed = new Set(cluster.replicas.map(({ name }) => name));
  const gone = [...replicas.values()].filter(({ name }) => !listed.has(name));
  const rows = [...cluster.replicas, ...gone.map((each) => ({ ...each, role: "gone", lag: null }))];
  const role = ({ role, reachable, seenAt }) => {
    if (role === "gone") return state(role, `gone for ${span(seenAt, Date.now(), 1)}`);
    return state(reachable ? role : "unreachable");
  };
  const columns = [
    ["Name", ({ name, url }) => h("span", { title: url }, name)],
    ["Role", role],
    ["Lag", ({ lag }) => (lag === null ? "–" : number(lag)), "num"],
    ["Version", ({ version }) => version, "num"],
  ];
  rows.sort((a, b) => a.name.localeCompare(b.name));
  return table("replicas", columns, rows, ({ name }) => name);
}

function timeline(page) {
  const epochs = page.epochs.slice(-EPOCHS_DRAWN);
  if (!epochs.length) return empty("No replica has led yet.");
  const times = epochs.map((epoch) => Date.parse(epoch.began_at));
  times.push(Math.max(Date.now(), ...times) + 1);
  const share = (ms) => Math.max(0, ms) / (times.at(-1) - times[0]);
  const reign = (epoch, i) =>
    h("span", {
      key: epoch.epoch,
      class: i === epochs.length - 1 ? "good" : "idle",
      title: `Epoch ${epoch.epoch}, ${span(times[i], times[i + 1])}`,
      vars: { from: share(times[i] - times[0]), share: share(times[i + 1] - times[i]) },
    });
  const lane = (name) => [
    h("span.name", name),
    h("span.lane", epochs.map((epoch, i) => epoch.leader === name && reign(epoch, i))),
  ];
  const entry = ({ epoch, leader, cause, began_at: beganAt }) =>
    h(
      "li",
      { key: epoch },
      h("span", h("strong", leader), ` ${CAUSES[cause] ?? cause}`),
      h("span.muted", `epoch ${epoch}, `, moment(beganAt)),
    );
  return [
    h(
      "div.timeline",
      { "aria-hidden": "true" },
      [...new Set(epochs.map(({ leader }) => leader))].sort().map(lane),
      h("span.axis", moment(epochs[0].began_at), h("span", "now")),
    ),
    h("ol.epochs", epochs.slice(-EPOCHS_LISTED).reverse().map(entry)),
  ];
}
