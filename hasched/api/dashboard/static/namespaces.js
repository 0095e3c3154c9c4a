// The namespaces, and their use against their quotas.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { PAGE_SIZE, bar, filter, list, narrowedBy, notice, state } from "./parts.js";
import { amount, number, resourceName } from "./words.js";

const MAX_RESOURCES = 5;

/** The names of those that the token may read. None at a site that has only `default`. */
export function namespaceNames() {
  const all = read("/v1/namespaces", {}, 15000).data?.namespaces ?? [];
  const isShared = all.some(({ name, defined }) => defined || name !== "default");
  return isShared ? all.map(({ name }) => name) : [];
}

export function namespaceFilter() {
  const names = namespaceNames();
  return names.length > 1 ? filter("namespace", names) : narrowedBy("namespace");
}

export function namespacesPage({ cursor }) {
  const source = read("/v1/namespaces", { cursor, limit: PAGE_SIZE });
  return [
    h(
      "div.title",
      h("h1", "Namespaces"),
      h("span.muted", "Amber in a bar is borrowed: it is beyond the guarantee."),
    ),
    source.data?.notes.map((note) => notice("warn", "Overcommitted", note)),
    h("section.card", list(source, "namespace", columns, ({ name }) => name, "No namespaces.")),
  ];
}

function columns(namespaces) {
  const bounded = namespaces.flatMap((each) => Object.keys({ ...each.guarantee, ...each.limit }));
  const resources = [...new Set(["cpus", "mem", ...bounded.sort()])].slice(0, MAX_RESOURCES);
  const jobs = ({ name }) => h("a.name", { href: linkTo(["jobs"], { namespace: name }) }, name);
  const gauge = (name, i) => [resourceName(name), (each) => quota(each, name), i > 0 ? "quota wide" : "quota"];
  return [
    ["Namespace", jobs],
    ...resources.map(gauge),
    ["Waiting", waiting],
    ["Jobs", (each) => number(each.jobs), "num wide"],
    ["Tasks", (each) => number(each.tasks), "num wide"],
    ["Share", ({ share }) => (share === null ? "–" : `${Math.round(100 * share)}%`), "num wide"],
    ["Weight", (each) => number(each.weight), "num wide"],
  ];
}

function waiting({ waiting: ranks, guarantee_unmet: isUnmet }) {
  if (!ranks) return h("span.muted", "none");
  return isUnmet ? state(null, `${number(ranks)}, guarantee unmet`, "warn") : number(ranks);
}

function quota(namespace, name) {
  const [used = 0, borrowed = 0, guarantee, limit] = ["used", "borrowed", "guarantee", "limit"].map(
    (field) => namespace[field][name],
  );
  const bounds = Object.entries({ guarantee, limit })
    .filter(([, value]) => value !== undefined)
    .map(([bound, value]) => `${bound} ${amount(name, value)}`);
  return h(
    "span.meter",
    h("span", amount(name, used), bounds.length > 0 && h("span.muted", ` of ${bounds.join(", ")}`)),
    bounds.length > 0 && bar([["accent", used - borrowed], ["warn", borrowed]], limit ?? guarantee),
  );
}
