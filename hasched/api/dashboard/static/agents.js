// The agents, and how full each is.

import { h } from "./dom.js";
import { read } from "./live.js";
import { PAGE_SIZE, chips, list, meter, notice, search, state } from "./parts.js";
import { number, resourceName, sentence } from "./words.js";

const MAX_RESOURCES = 5;

export function agentsPage({ q, cursor }) {
  const source = read("/v1/agents", { q, cursor, limit: PAGE_SIZE }, 4000);
  const trouble = source.data?.mesos_error;
  return [
    h(
      "div.title",
      h("h1", "Agents"),
      h("span.muted", "The figures are the tasks that you may see. Grey in a bar is all others."),
    ),
    trouble && notice("warn", "Mesos's figures are missing or old", sentence(trouble)),
    h(
      "section.card",
      h("div.toolbar", search("Search agents")),
      list(source, "agent", columns, (agent) => agent.id, q ? "No agent matches." : "No agents."),
    ),
  ];
}

function columns(agents) {
  const offered = agents.flatMap((agent) => Object.keys({ ...agent.used, ...agent.total }));
  const resources = [...new Set(["cpus", "mem", ...offered.sort()])].slice(0, MAX_RESOURCES);
  const gauge = (name, i) => [
    resourceName(name),
    ({ used, total, allocated }) => meter(name, used[name], total?.[name], allocated?.[name]),
    i > 1 ? "gauge wide" : "gauge",
  ];
  return [
    ["Host", (agent) => h("span.name", { title: agent.id }, agent.host)],
    ["State", (agent) => state(agent.state === "active" && agent.avoided_until ? "avoided" : agent.state)],
    ["Tasks", (agent) => number(agent.tasks), "num"],
    ...resources.map(gauge),
    ["Attributes", (agent) => h("span.chips", chips(agent.attributes)), "wide"],
  ];
}
