// Asks for a key if the gateway has keys, and shows the page that the address names.
import { call, hasKey, setKey } from "./api.js";
import { catalogPage } from "./catalog.js";
import { chatPage } from "./chat.js";
import { badge, box, button, element, empty, failure, field, fill, form, muted } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { jobsPage } from "./jobs.js";
import { scoresPage } from "./scores.js";
import { trainingPage } from "./training.js";
import { usagePage } from "./usage.js";

const THEME = "lorafleet-theme";
// `build` takes the caller's key, and a signal that ends with the visit.
const PAGES = [
  { id: "chat", title: "Chat", build: chatPage },
  { id: "adapters", title: "Adapters", build: catalogPage },
  { id: "fleet", title: "Fleet", build: fleetPage, forOperator: true },
  { id: "jobs", title: "Jobs", build: jobsPage },
  { id: "training", title: "Training", build: trainingPage },
  { id: "scores", title: "Scores", build: scoresPage },
  { id: "usage", title: "Usage", build: usagePage },
];

const main = document.querySelector("main");
let visit = new AbortController();

const pagesFor = (key) => PAGES.filter((page) => !page.forOperator || key.role === "operator");

function themeButton() {
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem(THEME) ?? "";
  const isDark = () =>
    root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const label = () => (isDark() ? "Light" : "Dark");
  const toggle = () => {
    root.dataset.theme = label().toLowerCase();
    localStorage.setItem(THEME, root.dataset.theme);
    fill(control, label());
  };
  const control = button(label(), toggle, { className: "quiet", title: "Switch the theme" });
  return control;
}

async function showPage(key) {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const pages = pagesFor(key);
  const page = pages.find(({ id }) => `#${id}` === location.hash) ?? pages[0];
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${page.id}` ? "page" : null;
  document.title = `${page.title} · lorafleet`;
  fill(main, empty("Loading…"));
  const content = await page.build(key, signal).catch((error) =>
    box(
      "stack",
      failure(error.message),
      box(
        "row",
        button("Try again", () => location.reload()),
      ),
    ),
  );
  if (!signal.aborted) fill(main, content);
}

function signOut() {
  setKey(null);
  location.reload();
}

function showConsole(key) {
  const pages = pagesFor(key);
  fill(
    document.querySelector("nav"),
    pages.map(({ id, title }) => element("a", { href: `#${id}` }, title)),
  );
  const holder = badge([key.tenant, key.role].filter(Boolean).join(" · "));
  fill(
    document.querySelector(".account"),
    key.required && [holder, button("Sign out", signOut, { className: "quiet" })],
    themeButton(),
  );
  window.onhashchange = () => showPage(key);
  showPage(key);
}

function askForKey(problem) {
  setKey(null);
  const input = element("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
  });
  const signIn = () => {
    setKey(input.value.trim());
    start();
  };
  const title = element("h1", {}, "Sign in");
  const submit = element("button", { className: "primary" }, "Sign in");
  const advice = muted("The key stays in this tab, and is sent only to this gateway.");
  fill(
    main,
    form(
      "card stack sign-in",
      signIn,
      title,
      field("API key", input),
      problem && failure(problem),
      submit,
      advice,
    ),
  );
  input.focus();
}

async function start() {
  fill(document.querySelector(".account"), themeButton());
  try {
    showConsole(await call("v1/key"));
  } catch (error) {
    if (error.status === 401) askForKey(hasKey() && "That key is not accepted.");
    else fill(main, box("stack", failure(error.message), box("row", button("Try again", start))));
  }
}

start();
