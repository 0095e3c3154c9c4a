// The list of events, newest first.

import { fullName, jobLink } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { namespaceFilter } from "./namespaces.js";
import { empty, loaded, prose, search, state } from "./parts.js";
import { count } from "./words.js";

const SHOWN = 200;
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

export function eventsPage(query) {
  return [h("div.title", h("h1", "Events")), eventsCard(query)];
}

export function eventsCard({ q = "", namespace }, job) {
  const matches = (event) =>
    [event.kind, event.summary, event.task].join(" ").toLowerCase().includes(q.toLowerCase());
  const draw = ({ events }) => [
    eventList({ events: events.filter(matches) }),
    h("footer.pager.muted", `${q ? "Among the" : "The"} latest ${count(events.length, "event")}`),
  ];
  return h(
    "section.card",
    h("div.toolbar", search("Search these events"), !job && namespaceFilter()),
    loaded(read("/v1/events/recent", { job, namespace: namespace || "*", limit: SHOWN }), draw),
  );
}

export function eventList({ events }) {
  if (!events.length) return empty("No events.");
  const item = (event) =>
    h(
      "li",
      { key: event.id },
      time(new Date(event.at)),
      h("span.kind", state(null, event.kind, event.alarming ? "bad" : "idle")),
      h("span.summary", linked(event)),
    );
  return h("ol.events", events.toReversed().map(item));
}

/** The summary, with the name of its task or else its job as a link. */
function linked({ job: name, namespace, task, summary }) {
  if (!name) return prose(summary);
  const job = fullName(name, namespace);
  const link = h("a", { href: task ? jobLink(job, "logs", { task }) : jobLink(job) }, task ?? job);
  const words = summary.split(/([\w.@-]*\w)/);
  const at = words.indexOf(task ?? job);
  if (at < 0) return [link, ": ", prose(summary)];
  return [prose(words.slice(0, at).join("")), link, prose(words.slice(at + 1).join(""))];
}

function time(at) {
  const day = at.toDateString() === new Date().toDateString() ? "" : `${calendar.format(at)} `;
  return h("time", { datetime: at.toISOString(), title: at.toString() }, day + clock.format(at));
}
