// Refreshes the API routes that the page read when it was last drawn.
//
// It polls, so the cost to the leader depends on what is on the screen and not on how much
// happens. Each source has one request open at most, and rests far longer than its answer took.

import { get, locate, pathOf } from "./api.js";

const TICK_MS = 250;
const CLUSTER_EVERY_MS = 1000;
const REST_PER_MS_TAKEN = 20;
const MAX_REST_MS = 15000;
const RETRY_MS = 1000;
// An ordinary failover is over sooner, and raises no alarm.
const GRACE_MS = 3000;
const WAKING_MS = 1500;

const sources = new Map();
let wanted = new Set();
let onChange = () => {};
let wokeAt = 0;
let viewpoint = "";
let inTouchAt = null;

/** A route's latest answer: `data` once it has come, and `error` while it fails. */
export function read(path, query = {}, everyMs = 2000) {
  return watch(pathOf(path, query), () => get(path, query), everyMs);
}

/** As `read`, for anything that `load` can make from the previous data. */
export function watch(key, load, everyMs) {
  if (!sources.has(key)) sources.set(key, { dueAt: 0, freshUntil: Date.now() + GRACE_MS });
  wanted.add(key);
  return Object.assign(sources.get(key), { load, everyMs });
}

export function readCluster() {
  return Object.assign(watch("cluster", loadCluster, CLUSTER_EVERY_MS), { isPulse: true });
}

async function loadCluster() {
  const cluster = await locate();
  if (cluster.zookeeper) inTouchAt = Date.now();
  const seen = JSON.stringify([cluster.name, cluster.epoch, cluster.zookeeper]);
  if (viewpoint && seen !== viewpoint) for (const source of sources.values()) source.dueAt = 0;
  viewpoint = seen;
  return cluster;
}

/** Runs `draw`, and forgets the sources that it no longer reads. */
export function tracking(draw) {
  wanted = new Set();
  const drawing = draw();
  for (const key of sources.keys()) if (!wanted.has(key)) sources.delete(key);
  refreshDue();
  return drawing;
}

/** Null while all is fresh. Otherwise why it is not, and the time of the oldest data shown. */
export function staleness() {
  const now = Date.now();
  if (now < wokeAt + WAKING_MS) return null;
  const cluster = sources.get("cluster");
  const late = [...sources.values()].filter((source) => now > source.freshUntil);
  const isCutOff = cluster.data?.zookeeper === false;
  if (!late.length && !isCutOff) return null;
  const times = [...late.map((source) => source.at), isCutOff && inTouchAt].filter(Boolean);
  const cause =
    cluster.error?.message ??
    (isCutOff ? "no replica that answers can reach ZooKeeper" : null) ??
    late.find((source) => source.error)?.error.message ??
    "the cluster is slow to answer";
  return { cause, since: times.length ? Math.min(...times) : null };
}

export function start(redraw) {
  onChange = redraw;
  setInterval(refreshDue, TICK_MS);
  // The ages on the page advance even when no replica answers.
  setInterval(() => document.hidden || redraw(), 1000);
  document.addEventListener("visibilitychange", () => {
    wokeAt = Date.now();
    refreshDue();
  });
}

function refreshDue() {
  for (const source of sources.values()) {
    // A tab that is opened in the background loads once, and so learns of the other replicas.
    if (document.hidden && (source.at || source.error)) continue;
    if (!source.isLoading && Date.now() >= source.dueAt) refresh(source);
  }
}

async function refresh(source) {
  const began = Date.now();
  Object.assign(source, { isLoading: true, dueAt: Infinity });
  try {
    Object.assign(source, { data: await source.load(source.data), error: null, at: Date.now() });
  } catch (error) {
    source.error = error;
  }
  const now = Date.now();
  // One slow answer may be chance, so it takes two in a row to slow the polling.
  const costMs = source.isPulse ? 0 : Math.min(now - began, source.tookMs ?? 0);
  source.tookMs = now - began;
  const earned = Math.min(costMs * REST_PER_MS_TAKEN, MAX_REST_MS);
  const restMs = source.error?.isOutage ? RETRY_MS : Math.max(source.everyMs, earned);
  if (!source.error?.isOutage) source.freshUntil = now + restMs + GRACE_MS;
  // A change of leader meanwhile has made this source due again.
  source.dueAt = Math.min(source.dueAt, now + restMs);
  source.isLoading = false;
  onChange();
}
