// The page's address, which has all the state that a link restores: #/jobs/web/tasks?state=failed.
// It is in the fragment, so that moving about needs nothing from the replica that served the page.

import { pathOf } from "./api.js";

export function address() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    parts: path.split("/").filter(Boolean).map(decode),
    query: Object.fromEntries(new URLSearchParams(search.join("?"))),
  };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function linkTo(parts, query) {
  return pathOf(`#/${parts.map(encodeURIComponent).join("/")}`, query);
}

/** The name that links and routes take for a job: `name@namespace`, except in `default`. */
export function fullName(name, namespace = "default") {
  return namespace === "default" ? name : `${name}@${namespace}`;
}

export function jobLink(job, tab, query) {
  return linkTo(tab ? ["jobs", job, tab] : ["jobs", job], query);
}

/** This page with other parameters, from the start of its list unless they hold a cursor. */
export function linkWith(changes) {
  const { parts, query } = address();
  return linkTo(parts, { ...query, cursor: null, ...changes });
}

export function jobPath(job, rest = "") {
  return `/v1/jobs/${encodeURIComponent(job)}${rest}`;
}

/** The API's filter for what was typed. A number means a rank, as most IDs contain it. */
export function taskSearch(text = "") {
  return /^\d{1,6}$/.test(text.trim()) ? { rank: Number(text) } : { q: text.trim() };
}
