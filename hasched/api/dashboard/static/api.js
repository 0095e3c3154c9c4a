// Makes every request to the API, and moves to another replica when one stops answering.

import { currentToken, noteRefusal } from "./token.js";

const PROBE_TIMEOUT_MS = 2000;
// A replica holds a request for 5 s while there is no leader.
const READ_TIMEOUT_MS = 8000;
const MAX_REPLICAS = 16;

const home = new URL(".", location.href).href.replace(/\/$/, "");
let base = home;
let leaving = new AbortController();

/** Every replica seen since the page was loaded, by name. /v1/cluster omits the dead. */
export const replicas = new Map();

export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }

  /** True if the cluster could not answer, and false if it refused. */
  get isOutage() {
    return [0, 429, 500, 503, 504].includes(this.status);
  }
}

export function pathOf(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export async function get(path, query) {
  const token = currentToken();
  try {
    return await request(base + pathOf(path, query), token, READ_TIMEOUT_MS);
  } catch (failure) {
    if (failure.status === 401) noteRefusal(token, failure.message);
    throw failure;
  }
}

async function request(url, token, timeoutMs) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.any([leaving.signal, AbortSignal.timeout(timeoutMs)]);
  let response, document;
  try {
    response = await fetch(url, { signal, headers, cache: "no-store", redirect: "error" });
    document = await response.json();
  } catch {
    throw new Failure("no replica answers");
  }
  if (!response.ok) throw new Failure(document.detail ?? response.statusText, response.status);
  return document;
}

/** The cluster as the best-placed replica sees it. Later requests go to that replica. */
export async function locate() {
  const answers = [];
  const token = currentToken();
  let refusal = null;
  const ask = async (url) => {
    const cluster = await request(`${url}/v1/cluster`, token, PROBE_TIMEOUT_MS).catch((failure) => {
      if (failure.status === 401) refusal = failure;
      throw failure;
    });
    answers.push({ url, cluster });
    if (!cluster.zookeeper || !cluster.leader) throw new Failure("it knows of no leader");
    return { url, cluster };
  };
  const others = () => [...new Set([home, ...urls()])].filter((url) => url !== base);
  const best = await ask(base)
    .catch(() => Promise.any(others().map(ask)))
    .catch(() => answers.find(({ cluster }) => cluster.zookeeper) ?? answers[0]);
  if (!best && refusal) noteRefusal(token, refusal.message);
  if (!best) throw refusal ?? new Failure("no replica answers");
  if (best.url !== base) {
    base = best.url;
    // Requests that are still open may be waiting on a frozen replica.
    leaving.abort();
    leaving = new AbortController();
  }
  remember(best.cluster.replicas);
  return best.cluster;
}

function urls() {
  const all = [...replicas.values()].map((replica) => replica.url.replace(/\/$/, ""));
  // A token that was typed into an https page must never be sent over http.
  return all.filter((url) => location.protocol !== "https:" || /^https:/i.test(url));
}

function remember(listed) {
  for (const replica of listed.filter(({ url }) => /^https?:\/\//i.test(url))) {
    replicas.delete(replica.name);
    replicas.set(replica.name, { ...replica, seenAt: Date.now() });
  }
  for (const name of [...replicas.keys()].slice(0, -MAX_REPLICAS)) replicas.delete(name);
}
