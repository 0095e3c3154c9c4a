// Why a job is not at its goal, and what to do about it.

import { jobLink, jobPath } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { card, loaded, moment, prose, state, table } from "./parts.js";
import { amount, count, number, sentence } from "./words.js";

export function whyCard({ name }) {
  const draw = (why) => [
    h(
      "div.finding",
      h("p.lead", prose(sentence(why.summary))),
      why.notes.map((note) => h("p", prose(sentence(note)))),
      nextStep(why.next_step),
    ),
    why.failures.map(failure),
    why.more_failures > 0 &&
      h(
        "div.finding",
        h("a", { href: jobLink(name, "tasks") }, `And ${count(why.more_failures, "more failure")}`),
      ),
    why.waiting.map(wait),
  ];
  return card("Why", null, loaded(read(jobPath(name, "/why"), {}, 3000), draw));
}

function nextStep(text) {
  return text && h("p.next", h("strong", "Next"), h("span", prose(sentence(text))));
}

function failure({ task, detail, stderr, next_step: step }) {
  const href = jobLink(task.job, "logs", { task: task.id, stream: "stderr" });
  return h(
    "div.finding",
    { key: task.id },
    h(
      "h3",
      state("failed", `Rank ${task.rank} failed`),
      task.ended_at && h("span.muted", moment(task.ended_at)),
      h("a", { href }, "Open its log"),
    ),
    h("p", prose(sentence(detail))),
    stderr && h("pre.output", { tabindex: 0, "aria-label": "The end of stderr" }, stderr.trimEnd()),
    nextStep(step),
  );
}

function wait({ run, detail, refusals, agents, next_step: step }) {
  const figure = (refusal, value) => (value == null ? "" : amount(refusal.subject, value));
  const columns = [
    ["Ruled out by", ({ test, subject }) => [test, " ", subject && h("code", subject)]],
    ["Agents", (refusal) => `${number(refusal.agents)}${agents ? ` of ${agents}` : ""}`, "num"],
    ["Needed", (refusal) => figure(refusal, refusal.needed), "num"],
    ["Best offer", (refusal) => figure(refusal, refusal.best), "num"],
  ];
  return h(
    "div.finding",
    h("h3", state("pending", run ? `Run ${run} is waiting` : "Waiting")),
    h("p", prose(sentence(detail))),
    refusals.length > 0 && table("refusals", columns, refusals, (r) => `${r.test} ${r.subject}`),
    nextStep(step),
  );
}
