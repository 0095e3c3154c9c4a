// The components that the pages share.

import { address, linkWith } from "./address.js";
import { h } from "./dom.js";
import { amount, count, number, shares, spaced, span, sum } from "./words.js";

export const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 250;
const MAX_TRAIL = 1000;

// Each tone has a shape as well as a colour.
const TONES = {
  good: ["running", "ready", "active", "leader", "complete", "connected", "subscribed"],
  done: ["succeeded"],
  busy: ["launching", "updating", "rolling", "stopping", "deleting"],
  warn: ["pending", "not ready", "awaiting_promotion", "drained", "maintenance", "inactive", "avoided"],
  bad: ["failed", "lost", "fault", "overdue", "unhealthy", "unreachable", "gone"],
};

export function toneOf(name) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(name)) ?? "idle";
}

export function state(name, label = spaced(name), tone = toneOf(name)) {
  return h("span.state", { class: tone }, label);
}

/** The API's word for the job, and beside it a rollout that waits for a person. */
export function jobBadge({ state: plain, shown_state: shown = plain, rollout, stopped }) {
  // During an upgrade, the leader may be a release that sends no `shown_state`.
  const waits = !stopped && ["overdue", "awaiting_promotion"].includes(rollout?.state);
  return h("span", state(shown), waits && [" ", state(rollout.state)]);
}

/** The API's sentences put commands between backticks. */
export function prose(text) {
  const pieces = text.split("`");
  if (pieces.length % 2 === 0) return text;
  return pieces.map((piece, i) => (i % 2 ? h("code", piece) : piece));
}

export function moment(time) {
  const isAhead = new Date(time) - Date.now() > 2000;
  const text = isAhead ? `in ${span(Date.now(), time)}` : `${span(time, Date.now(), 1)} ago`;
  return h("time", { datetime: time, title: new Date(time).toString() }, text);
}

export function card(title, aside, ...body) {
  const head = h("header", h("h2", title), aside && h("div.aside", aside));
  return h("section.card", { "aria-label": title }, head, body);
}

export function notice(tone, title, ...text) {
  return h("div.notice", { class: tone }, state(null, title, tone), h("div", text));
}

export const empty = (...text) => h("p.empty", text);

/** Draws a source's data. Through an outage the last data stays, under the page's stale notice. */
export function loaded(source, draw) {
  const { data, error } = source;
  if (error && !error.isOutage) return h("p.empty", { role: "alert" }, prose(error.message));
  if (data === undefined) return empty(error ? `Not loaded: ${error.message}.` : "Loading…");
  return draw(data);
}

/**
 * A column is [heading, cell, classes]. A `wide` one is left out on a narrow screen, and a `num`
 * one is set to the right.
 */
export function table(name, columns, rows, keyOf) {
  const heads = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h(
    "div.scroll",
    h("table", { "aria-label": name }, h("thead", h("tr", heads)), h("tbody", body)),
  );
}

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", given.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

export function chips(mapping) {
  return Object.entries(mapping ?? {}).map(([name, value]) => h("span.chip", `${name}=${value}`));
}

/** A task on a named network is reached at its own address. */
export function portChips(task) {
  return chips(task.address ? { address: task.address, ...task.address_ports } : task.ports);
}

/** Segments are [tone, size]. The figures always stand beside it, so it is only an ornament. */
export function bar(segments, whole) {
  const scale = Math.max(whole, sum(segments.map(([, size]) => size)));
  const piece = ([tone, size]) =>
    size > 0 && h("span", { class: tone, vars: { share: size / scale } });
  return h("span.bar", { "aria-hidden": "true" }, segments.map(piece));
}

export function progress(counts, kind) {
  const all = shares(counts, kind);
  const [[goal, reached], ...rest] = all;
  const tone = (name) => ({ running: "busy", succeeded: "good" })[name] ?? toneOf(name);
  const others = rest.filter(([, size]) => size).map(([name, size]) => `${number(size)} ${name}`);
  return h(
    "span.progress",
    bar(all.map(([name, size]) => [tone(name), size]), counts.wanted),
    h(
      "span",
      `${number(reached)}/${number(counts.wanted)} ${goal}`,
      h("span.muted", others.map((text) => [", ", h("span.share", text)])),
    ),
  );
}

/** How much of a resource hasched uses, and in grey what other frameworks do. */
export function meter(resource, used = 0, total, allocated = used) {
  const segments = [["accent", used], ["idle", allocated - used]];
  return h(
    "span.meter",
    h("span", amount(resource, used), total && h("span.muted", ` of ${amount(resource, total)}`)),
    total > 0 && bar(segments, total),
  );
}

export function search(label, alsoSet = {}) {
  const oninput = ({ target }) => {
    const { parts } = address();
    clearTimeout(target.timer);
    target.timer = setTimeout(() => {
      if (String(address().parts) !== String(parts)) return;
      history.replaceState(null, "", linkWith({ q: target.value, ...alsoSet }));
      // At once, so that no key is pressed between the address and its drawing.
      dispatchEvent(new HashChangeEvent("hashchange"));
    }, TYPING_PAUSE_MS);
  };
  const value = address().query.q ?? "";
  const props = { type: "search", "aria-label": label, placeholder: label, spellcheck: "false" };
  return h(
    "label.search",
    h("input", { ...props, maxlength: 200, "aria-keyshortcuts": "/", value, oninput }),
    h("kbd", { "aria-hidden": "true" }, "/"),
  );
}

/** A menu that sets one of the address's parameters. */
export function filter(name, options) {
  const onchange = ({ target }) => location.assign(linkWith({ [name]: target.value }));
  return h(
    "select",
    { "aria-label": `Filter by ${name}`, value: address().query[name] ?? "", onchange },
    h("option", { value: "" }, `Any ${name}`),
    options.map((option) => h("option", { value: option }, option)),
  );
}

/** Shows a parameter that a link has set, with a way to drop it. */
export function narrowedBy(name) {
  const value = address().query[name];
  const props = { href: linkWith({ [name]: null }), "aria-label": `Clear ${name} ${value}` };
  return value && h("a.button", props, `${name} ${value} ×`);
}

// The API's cursors only go forward, so those of earlier pages are remembered for going back.
const trail = new Map();

export function pager(next, summary, isOnItsWay = false) {
  const here = linkWith({ cursor: address().query.cursor });
  const first = linkWith({});
  const onward = next && linkWith({ cursor: next });
  // Not `disabled`, which would drop the focus of whoever has just reached the last page.
  const step = (label, link) => {
    const onclick = () => {
      if (trail.size > MAX_TRAIL) trail.clear();
      if (link === onward) trail.set(onward, here);
      location.assign(link);
    };
    const isUsable = link && !(isOnItsWay && link === onward);
    return h("button.button", isUsable ? { onclick } : { "aria-disabled": "true" }, label);
  };
  const isLater = here !== first;
  const steps = [
    step("First", isLater && first),
    step("Previous", isLater && trail.get(here)),
    step("Next", onward),
  ];
  return h(
    "footer.pager",
    h("span.muted", summary),
    (isLater || onward) && h("nav", { "aria-label": "Pages" }, steps),
  );
}

// What a list last showed, which stays up while its next page or search is on the way.
let lastList = {};

/** One page of a list from the API, such as `jobs`, with its pager. `columnsFor` takes the rows. */
export function list(source, noun, columnsFor, keyOf, none) {
  const place = String([...address().parts, noun]);
  const isOnItsWay = !source.data && !source.error && lastList.place === place;
  const { data } = isOnItsWay ? lastList : source;
  lastList = { place, data };
  return loaded({ data, error: source.error }, (page) => {
    const rows = page[`${noun}s`];
    const total = page.total ?? rows.length;
    const part = total > rows.length ? `${number(rows.length)} of ` : "";
    return [
      rows.length ? table(`${noun}s`, columnsFor(rows), rows, keyOf) : empty(none),
      total > 0 && pager(page.next, part + count(total, noun), isOnItsWay),
    ];
  });
}
