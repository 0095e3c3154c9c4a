// The card that says why a job is not at its goal, and what to do about it.

import { fullName, jobLink, jobPath } from "./address.js";
import { h } from "./dom.js";
import { read } from "./live.js";
import { card, loaded, prose, state, table } from "./parts.js";
import { count, number, sentence, spaced } from "./words.js";

export function whyCard({ name }) {
  const others = (more) =>
    h("a", { href: jobLink(name, "tasks") }, `${count(more, "more rank")} failed in other ways`);
  const draw = (why) => [
    h(
      "div.finding",
      h("p.lead", prose(why.summary)),
      why.notes.map(paragraph),
      nextStep(why.next_step),
    ),
    why.failures.map(failure),
    why.more_failures > 0 && h("div.finding", others(why.more_failures)),
    why.waiting.map((each) => wait(each, why.namespace)),
  ];
  return card("Why", null, loaded(read(jobPath(name, "/why"), {}, 3000), draw));
}

const paragraph = (text) => h("p", prose(text));

function nextStep(text) {
  return text && h("p.next", h("strong", "Next"), h("span", prose(sentence(text))));
}

function failure(found, i) {
  const { task, stdout } = found;
  const stream = stdout ? "stdout" : "stderr";
  const lines = found[stream]?.trimEnd();
  const who = found.count > 1 ? count(found.count, "rank") : `Rank ${task.rank}`;
  const member = found.member && [...task.init, ...task.sidecars].find(({ name }) => name === found.member);
  const { id } = member?.last_failure ?? member ?? task;
  return h(
    "div.finding",
    { key: i },
    h(
      "h3",
      state("failed", member ? `${who}: ${member.name} failed` : `${who} failed`),
      h("a", { href: jobLink(fullName(task.job, task.namespace), "logs", { task: id, stream }) }, "Open its log"),
    ),
    paragraph(sentence(found.detail)),
    lines && h("pre.output", { tabindex: 0, "aria-label": `The end of ${stream}` }, lines),
    found.output_error && h("p.muted", `No output: ${found.output_error}.`),
    nextStep(found.next_step),
  );
}

function wait(found, namespace) {
  const { reason, run, detail, findings, refusals, agents, next_step: step } = found;
  const job = found.job ? fullName(found.job, namespace) : found.preempted_by;
  const of = agents ? ` of ${number(agents)}` : "";
  const columns = [
    ["Agents", (refusal) => number(refusal.agents) + of, "num"],
    ["Ruled out by", (refusal) => refusal.label],
    ["Found", (refusal) => refusal.found],
  ];
  return h(
    "div.finding",
    h(
      "h3",
      state("pending", run ? `Run ${run} is waiting` : "Waiting"),
      h("span.muted", spaced(reason)),
      job && h("a", { href: jobLink(job) }, `Open ${job}`),
    ),
    paragraph(job && detail.startsWith(job) ? `${detail}.` : sentence(detail)),
    refusals.length > 0 && table("refusals", columns, refusals, (refusal) => refusal.label),
    findings.map(paragraph),
    nextStep(step),
  );
}
