// The frame around every page, and the choice of page.

import { address, linkTo } from "./address.js";
import { agentsPage } from "./agents.js";
import { replicas } from "./api.js";
import { h, patch } from "./dom.js";
import { eventsPage } from "./events.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { readCluster, staleness, start, tracking } from "./live.js";
import { namespaceNames, namespacesPage } from "./namespaces.js";
import { overviewPage } from "./overview.js";
import { empty, notice, prose, state } from "./parts.js";
import { signInPage } from "./signin.js";
import { currentToken, signOut, whySignIn } from "./token.js";
import { alerts, sentence, span } from "./words.js";

const SECTIONS = [
  ["", "Overview"], ["jobs", "Jobs"], ["namespaces", "Namespaces"], ["agents", "Agents"],
  ["events", "Events"],
];
const THEMES = ["auto", "light", "dark"];

const banner = document.querySelector(".top");
const main = document.querySelector("main");
let drawn = null;
let isScheduled = false;

function page({ parts: [section = "", job, tab], query }) {
  if (section === "") return overviewPage();
  if (section === "jobs") return job ? jobPage(job, tab, query) : jobsPage(query);
  if (section === "namespaces") return namespacesPage(query);
  if (section === "agents") return agentsPage(query);
  if (section === "events") return eventsPage(query);
  return [h("h1", "No such page"), empty(h("a", { href: "#/" }, "Go to the overview"))];
}

function masthead(sections, current, cluster, stale, isHolding) {
  const tab = (section) => {
    const props = { href: linkTo([section[0]]), "aria-current": section === current && "page" };
    return h("a", props, section[1]);
  };
  let pulse = state(null, "Connecting");
  if (stale) pulse = state(null, "Stale", "warn");
  else if (isHolding) pulse = state(null, "Selection held");
  else if (cluster) pulse = [state(null, "Live", "good"), h("span.wide", ` from ${cluster.name}`)];
  return bar(h("nav.tabs", { "aria-label": "Sections" }, sections.map(tab)), pulse);
}

function bar(tabs, pulse) {
  const theme = document.documentElement.dataset.theme;
  // A phone has no room for both the name and one more button.
  const name = h("span", { class: currentToken() && "wide" }, "hasched");
  const leave = () => {
    signOut();
    draw();
  };
  return h(
    "header.masthead",
    h("span.brand", h("img", { src: "dashboard/icon.svg", alt: "" }), name),
    tabs,
    h("span.pulse", pulse),
    h("button.button", { onclick: nextTheme }, `Theme: ${theme}`),
    currentToken() && h("button.button", { onclick: leave }, "Sign out"),
  );
}

function staleNotice({ cause, since }) {
  const links = [...replicas.values()]
    .sort((a, b) => a.name.localeCompare(b.name))
    .map(({ name, url }) => [" ", h("a", { href: url.replace(/\/?$/, "/") + location.hash }, name)]);
  return h(
    "div.stale",
    // The age is outside the alert, or a screen reader would call it out every second.
    h("strong", since ? `What you see is ${span(since)} old. ` : "This page is not up to date. "),
    h("span", { role: "alert" }, `${sentence(cause)} Trying again.`),
    readCluster().error && links.length > 1 && h("span", " Or open", links),
  );
}

function draw() {
  if (whySignIn() === null) drawPage();
  else drawSignIn();
}

/** The sign-in page reads no route, so polling stops and cached answers are dropped. */
function drawSignIn() {
  patch(main, tracking(() => signInPage(whySignIn(), draw)), false);
  patch(banner, [bar()], false);
  document.title = "Sign in · hasched";
  if (drawn) main.querySelector("input").focus();
  drawn = null;
}

function drawPage() {
  const at = address();
  const subject = String(at.parts.slice(0, 2));
  const isNewSubject = drawn && drawn.subject !== subject;
  const isGentle = drawn?.hash === location.hash;
  const focused = document.activeElement;
  drawn = { subject, hash: location.hash };
  const [cluster, names, content] = tracking(() => [readCluster().data, namespaceNames(), page(at)]);
  const stale = staleness();
  const raised = cluster ? alerts(cluster) : [];
  const notices = raised.map(([tone, name, text]) => notice(tone, name, prose(text)));
  const body = [
    h("div.alerts", { role: "status", "aria-label": "Cluster alerts" }, notices),
    h("div.page", { key: subject, class: stale && "is-stale" }, content),
  ];
  const isHolding = patch(main, body, isGentle);
  const section = SECTIONS.find(([name]) => name === (at.parts[0] ?? ""));
  const sections = SECTIONS.filter(([name]) => name !== "namespaces" || names.length);
  // Redrawn even while text is selected, since this part says whether the rest is current.
  const top = masthead(sections, section, cluster, stale, isHolding);
  patch(banner, [top, stale && staleNotice(stale)], false);
  const title = [stale ? "Stale" : raised[0]?.[1], at.parts[1] ?? section?.[1], "hasched"];
  document.title = title.filter(Boolean).join(" · ");
  if (isNewSubject) scrollTo(0, 0);
  if (!focused.isConnected) focusContent();
}

function drawSoon() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    draw();
  });
}

function focusContent() {
  main.focus({ preventScroll: true });
}

function skipToContent(event) {
  event.preventDefault();
  focusContent();
}

function storedTheme(choice) {
  try {
    if (choice) localStorage.setItem("theme", choice);
    return localStorage.getItem("theme");
  } catch {
    return null; // Storage is switched off, so the choice lasts as long as the page.
  }
}

function nextTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = THEMES[(THEMES.indexOf(dataset.theme) + 1) % THEMES.length];
  storedTheme(dataset.theme);
  draw();
}

function focusSearch(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input") || whySignIn() !== null) return;
  event.preventDefault();
  const box = () => document.querySelector("input[type=search]");
  if (!box()) {
    location.assign(linkTo(["jobs"]));
    draw();
  }
  box().focus();
  box().select();
}

document.documentElement.dataset.theme = storedTheme() ?? THEMES[0];
document.querySelector(".skip").addEventListener("click", skipToContent);
addEventListener("hashchange", draw);
addEventListener("keydown", focusSearch);
start(drawSoon);
draw();
