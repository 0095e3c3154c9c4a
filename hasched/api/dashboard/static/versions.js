// A job's spec, and how each version changed it.

import { fullName, jobLink, jobPath } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { card, empty, loaded, state, table } from "./parts.js";
import { count } from "./words.js";

const readVersions = (name) => read(jobPath(name, "/versions"), {}, 4000);

export function versionsTab({ name }) {
  const draw = ({ versions }) =>
    versions.map((version, i) => versionCard(version, versions[i - 1])).reverse();
  return loaded(readVersions(name), draw);
}

function versionCard(version, previous) {
  const job = fullName(version.job, version.namespace);
  const aside = [
    version.current && state(null, "current", "busy"),
    version.stable && state(null, "stable", "good"),
    version.by && h("span.muted", `by ${version.by}`),
    h("span.muted", count(version.live_tasks, "live task")),
    h("a", { href: jobLink(job, "spec", { version: version.number }) }, "Spec"),
  ];
  const first = version.number === 1 ? "The first version." : "Earlier versions are not kept.";
  const body = previous ? changes(previous, version) : empty(first);
  return h("div", { key: version.number }, card(`Version ${version.number}`, aside, body));
}

function changes(previous, version) {
  const [before, after] = [previous, version].map(({ spec }) => new Map(leaves(spec)));
  const keys = [...new Set([...before.keys(), ...after.keys()])];
  const changed = keys.filter((key) => before.get(key) !== after.get(key));
  if (!changed.length) return empty(`The same spec as version ${previous.number}.`);
  const cell = (values, tag) => (key) =>
    values.has(key) ? h("pre", h(tag, values.get(key))) : h("span.muted", "not set");
  const columns = [
    ["Key", (key) => h("code", key)],
    [`Version ${previous.number}`, cell(before, "del")],
    [`Version ${version.number}`, cell(after, "ins")],
  ];
  return h("div.changes", table("changes", columns, changed, (key) => key));
}

/** [dotted key, value as text] for all that is set. */
function leaves(value, path = []) {
  if (value === null) return [];
  if (typeof value === "object" && !Array.isArray(value)) {
    return Object.entries(value).flatMap(([key, inner]) => leaves(inner, [...path, key]));
  }
  return [[path.join("."), typeof value === "string" && value ? value : JSON.stringify(value)]];
}

export function specTab(job, query) {
  const draw = ({ number, spec }) =>
    card(`Spec of version ${number}`, null, h("pre.spec", JSON.stringify(spec, null, 2)));
  if (!query.version) return draw({ number: job.version, spec: job.spec });
  return loaded(readVersions(job.name), ({ versions }) => {
    const version = versions.find(({ number }) => String(number) === query.version);
    return version ? draw(version) : empty(`Version ${query.version} is not kept.`);
  });
}
