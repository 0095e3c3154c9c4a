// The API's documents in short phrases, much as the command line puts them.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const RESOURCE_NAMES = { cpus: "CPUs", mem: "Memory", disk: "Disk", gpus: "GPUs" };
const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const number = (value) => numbers.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const spaced = (name) => name?.replaceAll("_", " ");
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const resourceName = (name) => RESOURCE_NAMES[name] ?? name;

export function sentence(text) {
  return text[0].toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

/** The time from `start` to `end`, in its largest units. */
export function span(start, end = Date.now(), units = 2) {
  let seconds = Math.max(0, Math.floor((new Date(end) - new Date(start)) / 1000));
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const parts = UNITS.slice(first, first + units).map(([unit, size]) => {
    const whole = Math.floor(seconds / size);
    seconds -= whole * size;
    return whole && `${whole}${unit}`;
  });
  return parts.filter(Boolean).join(" ");
}

export function amount(resource, value) {
  if (resource !== "mem" && resource !== "disk") return number(value);
  const power = value >= 1024 ** 2 ? 2 : value >= 1024 ? 1 : 0;
  return `${number(Math.round((value / 1024 ** power) * 10) / 10)} ${["MiB", "GiB", "TiB"][power]}`;
}

/** The ranks by what they are doing, the goal first: [[label, number], …]. */
export function shares(counts, kind) {
  const { ready, running, succeeded } = counts;
  const first =
    kind === "service"
      ? [["ready", ready], ["not ready", Math.max(0, running - ready)]]
      : [["succeeded", succeeded], ["running", running]];
  const rest = ["failed", "unreachable", "launching", "stopping", "waiting", "stopped"];
  return [...first, ...rest.map((name) => [name, counts[name] ?? 0])];
}

export function taskState(task) {
  if (task.state !== "running" || task.ready !== false) return task.state;
  return task.healthy === false ? "unhealthy" : "not ready";
}

/** Why a task ended, stops or is in doubt; nothing if all went well. */
export function fate(task) {
  if (task.state === "succeeded") return "";
  if (task.preempted_by) return `preempted by ${task.preempted_by}`;
  const step = task.reason === "init_failed" && task.init.find(({ state }) => state === "failed");
  if (step) return `init step ${step.name} failed`;
  const down = task.sidecars?.find((sidecar) => sidecar.restart_at);
  if (down) return `sidecar ${down.name} is down`;
  if (task.ready_problem) return `ready check: ${task.ready_problem}`;
  if (task.stop_reason) return spaced(task.stop_reason);
  if (task.reason === "unhealthy") return "failed its health check";
  if (task.exit_code) return `exit code ${task.exit_code}`;
  return [...new Set([spaced(task.reason), task.message].filter(Boolean))].join(": ");
}

/** What keeps the cluster from scheduling, or needs an operator: [tone, title, text], worst first. */
export function alerts(cluster) {
  const { leader, halted, tearing_down: isTearingDown, strays, store_error: storeError } = cluster;
  const mesosCause = cluster.mesos_error ? `: ${cluster.mesos_error}` : "";
  return [
    storeError && ["bad", "No store", sentence(storeError)],
    !cluster.zookeeper &&
      !storeError && ["bad", "No ZooKeeper", "Tasks go on running, but nothing is scheduled."],
    halted && ["bad", "Halted", sentence(halted)],
    cluster.zookeeper &&
      !leader && ["bad", "No leader", "Tasks go on running, but nothing is scheduled."],
    cluster.zookeeper &&
      leader &&
      !cluster.subscribed &&
      !halted && ["bad", "No Mesos", sentence(`nothing is launched${mesosCause}`)],
    isTearingDown && !halted && ["warn", "Tearing down", "Every task is being stopped."],
    cluster.paused &&
      !isTearingDown && ["warn", "Paused", "Nothing is launched until `hasched resume`."],
    strays && [
      "warn",
      "Strays",
      `Mesos runs ${count(strays, "task")} with no record; see \`hasched strays\`.`,
    ],
  ].filter(Boolean);
}
