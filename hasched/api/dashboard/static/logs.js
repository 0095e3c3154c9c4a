// One task, and its stdout or stderr: the end as it grows, or the whole a piece at a time.

import { jobPath, linkWith, taskSearch } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { read, watch } from "./live.js";
import { empty, loaded, moment, pager, portChips, search, state } from "./parts.js";
import { fate, number, taskState } from "./words.js";

// The most output that the API gives in one answer.
const PIECE_BYTES = 64 * 1024;
const KEPT_CHARACTERS = 256 * 1024;
const KEPT_PIECES = 500;
const OVERLAP_CHARACTERS = 1024;
// More than a service keeps of ended tasks, so the first rank's latest is among them.
const MENU_SIZE = 250;
const NEAR_END_PX = 24;

// Scrolling back stops the following, as in a pager. This names the log that it has stopped for.
let pausedLog = null;
// Offsets repeat once a file has been truncated, so they cannot be the keys of its pieces.
let piecesRead = 0;

export function logsTab({ name, run }, query) {
  const { q, task: chosen } = query;
  const filter = taskSearch(q);
  const asked = { ...filter, run: filter.q ? null : run, limit: MENU_SIZE };
  const tasks = read(jobPath(name, "/tasks"), asked, chosen ? 10000 : 2000);
  const choices = tasks.data?.tasks ?? [];
  const id = chosen ?? choices.findLast(({ rank }) => rank === choices[0].rank)?.id;
  // So that the rank's next task does not take the place of the one that is being read.
  if (id && !chosen) history.replaceState(null, "", linkWith({ task: id }));
  const hasFailed = choices.find((task) => task.id === id)?.state === "failed";
  const stream = (query.stream ?? (hasFailed && "stderr")) === "stderr" ? "stderr" : "stdout";
  const isWhole = query.view === "whole";
  return h(
    "section.card",
    h(
      "div.toolbar",
      search("Find a task by rank, ID or host", { task: null }),
      id && [
        taskMenu(choices, id, tasks.data?.total),
        switcher("Stream", [
          ["stdout", { stream: "stdout" }, stream === "stdout"],
          ["stderr", { stream: "stderr" }, stream === "stderr"],
        ]),
        switcher("Part", [
          ["Follow", { view: null }, !isWhole],
          ["From the start", { view: "whole" }, isWhole],
        ]),
      ],
    ),
    id
      ? loaded(read(taskPath(id)), (task) => [
          taskLine(task),
          isWhole ? whole(task, stream, query.cursor) : tail(task, stream),
        ])
      : loaded(tasks, () => empty(q ? "No task matches." : "The job has no task yet.")),
  );
}

const taskPath = (id, rest = "") => `/v1/tasks/${encodeURIComponent(id)}${rest}`;

function taskMenu(tasks, id, total) {
  const onchange = ({ target }) => location.assign(linkWith({ task: target.value }));
  const option = (value, label) => h("option", { key: value, value }, label);
  // The options come later than the address, and may replace the one that stood in for the task.
  const after = (menu) => menu.matches(":focus") || (menu.value = id);
  return h(
    "select",
    { "aria-label": "Task", value: id, onchange, after },
    [
      !tasks.some((task) => task.id === id) && option(id, id),
      tasks.map((t) => option(t.id, `Rank ${t.rank}, attempt ${t.attempt}: ${taskState(t)}`)),
    ],
    total > tasks.length &&
      h("option", { disabled: true }, `Search for the other ${number(total - tasks.length)}`),
  );
}

function switcher(label, choices) {
  const choice = ([text, changes, isCurrent]) =>
    h("a.button", { href: linkWith(changes), "aria-current": isCurrent && "true" }, text);
  return h("nav.switcher", { "aria-label": label }, choices.map(choice));
}

function taskLine(task) {
  const when = task.ended_at ? ["ended ", task.ended_at] : ["launched ", task.launched_at];
  return h(
    "p.task",
    state(taskState(task)),
    h("span.id", task.id),
    h("span.muted", `version ${task.version} on ${task.host}, `, when[0], moment(when[1])),
    h("span", fate(task)),
    portChips(task),
    [...(task.init ?? []), ...(task.sidecars ?? [])].map(({ id, name, state: standing }) =>
      h("a.chip", { href: linkWith({ task: id }) }, `${name}: ${standing}`),
    ),
  );
}

function whole(task, stream, offset = 0) {
  const source = read(taskPath(task.id, "/output"), { stream, offset }, 10000);
  return loaded(source, ({ text, next_offset: end }) => [
    log(`${task.id} ${stream} ${offset}`, stream, [{ end, text }]),
    pager(isFull(offset, end) && end, `Bytes ${number(offset)} to ${number(Math.max(offset, end))}`),
  ]);
}

// A character that a piece cuts in two is left for the next.
const isFull = (start, end) => end - start > PIECE_BYTES - 4;

function tail(task, stream) {
  const key = `${task.id} ${stream}`;
  const load = (pieces) => (pieces && pausedLog === key ? pieces : grown(task.id, stream, pieces));
  const source = watch(key, load, task.ended_at ? 5000 : 1000);
  if (!source.data && pausedLog === key) pausedLog = null;
  const onscroll = ({ target: { scrollHeight, scrollTop, clientHeight } }) => {
    pausedLog = scrollHeight - scrollTop - clientHeight > NEAR_END_PX ? key : null;
  };
  const after = (element) => {
    if (element.followed === source.data) return;
    const isSelecting = !getSelection().isCollapsed && getSelection().containsNode(element, true);
    if (pausedLog !== key && !isSelecting) element.scrollTop = element.scrollHeight;
    element.followed = source.data;
  };
  let standing = task.ended_at ? "The task has ended." : "Following. Scroll up to pause.";
  if (pausedLog === key) standing = "Paused. Scroll to the end to follow again.";
  // When the agent fails, what it has given so far is still worth reading.
  const { data, error } = source;
  return loaded(data ? { data } : source, (pieces) => [
    log(key, stream, pieces, { onscroll, after }),
    h("footer.pager.muted", error ? state(null, `Not following: ${error.message}`, "warn") : standing),
  ]);
}

/** The pieces with what has been written since. If that is too much, it skips to the end. */
async function grown(id, stream, pieces) {
  const fetchPiece = async (query) => {
    const { text, next_offset: end } = await get(taskPath(id, "/output"), { stream, ...query });
    return { text, end, overlap: overlapOf(text), serial: ++piecesRead };
  };
  if (!pieces) {
    const last = await fetchPiece({ tail: PIECE_BYTES });
    return [{ ...last, gap: last.end > PIECE_BYTES && "Earlier output is under From the start." }];
  }
  // The last piece's end is read again, to tell that the file is the same.
  const { end, overlap } = pieces.at(-1);
  let offset = end - new TextEncoder().encode(overlap).length;
  let next = await fetchPiece({ offset });
  if (next.end < end || !next.text.startsWith(overlap)) {
    offset = 0;
    next = { ...(await fetchPiece({ offset })), gap: "The file was truncated or rotated here." };
  } else {
    next.text = next.text.slice(overlap.length);
    if (!next.text) return pieces;
  }
  const added = [next];
  if (isFull(offset, next.end)) {
    const last = await fetchPiece({ tail: PIECE_BYTES });
    const gap = "Output is left out here, since it came too fast.";
    if (last.end - next.end > PIECE_BYTES) added.push({ ...last, gap });
  }
  const kept = [...pieces, ...added].slice(-KEPT_PIECES);
  let room = KEPT_CHARACTERS;
  return kept.slice(kept.findLastIndex(({ text }) => (room -= text.length) < 0) + 1);
}

/** The end of a text, as far back as its bytes can be counted: not those that were no UTF-8. */
function overlapOf(text) {
  return text.slice(-OVERLAP_CHARACTERS).split(/[\ufffd\p{Surrogate}]/u).at(-1);
}

function log(key, stream, pieces, props) {
  const piece = ({ text, end, gap, serial }) =>
    h("span", { key: serial ?? end }, gap && h("span.gap", gap), text.replace(/\r\n?/g, "\n"));
  const isEmpty = !pieces.some(({ text }) => text);
  return h(
    "pre.output.log",
    { key, tabindex: 0, role: "region", "aria-label": stream, ...props },
    isEmpty ? h("span.gap", `Nothing has been written to ${stream}.`) : pieces.map(piece),
  );
}
