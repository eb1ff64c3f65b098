import { hub, SignedOut } from "./api.js";
import { comparePage } from "./compare.js";
import { devicesPage } from "./devices.js";
import { empty, html } from "./parts.js";
import { projectPage, projectsPage } from "./projects.js";
import { runPage } from "./run.js";

const routes = [[/^\/$/, projectsPage], [/^\/projects\/(.+)$/, projectPage], [/^\/runs\/(.+)$/, runPage], [/^\/compare$/, comparePage], [/^\/devices$/, devicesPage]];
const nav = document.querySelector("nav");
let user;
let turn = 0;

function signInPage() {
  document.title = "Sign in · Planish";
  const key = html("input", { type: "password", "aria-label": "Key", placeholder: "plk_…", autocomplete: "current-password", required: true, autofocus: true });
  const problem = html("p", { class: "error", role: "alert" });
  const submit = (event) => {
    event.preventDefault();
    hub("sign-in", { key: key.value.trim() }).then(show, (error) => problem.replaceChildren(error.message));
  };
  return html("form", { class: "card sign-in", submit }, html("h1", {}, "Sign in"),
    html("p", { class: "muted" }, "The hub printed a key when it first started. For another, run ", html("code", {}, "planish hub key create NAME"), " on its machine."),
    key, html("button", { class: "primary" }, "Sign in"), problem);
}

async function contents() {
  try {
    user ??= (await hub("whoami")).name;
    const [pattern, page] = routes.find(([pattern]) => pattern.test(location.pathname)) ?? [];
    if (!page) return empty("There is no such page.");
    return await page(location.pathname.match(pattern).slice(1).map(decodeURIComponent), new URLSearchParams(location.search), go, user);
  } catch (error) {
    if (!(error instanceof SignedOut)) return empty(error.message);
    user = undefined;
    return signInPage();
  }
}

async function show() {
  const own = ++turn;
  const page = await contents();
  if (own !== turn) return;
  nav.hidden = !user;
  document.getElementById("user").textContent = user ?? "";
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = (link.pathname === "/devices") === (location.pathname === "/devices") ? "page" : null;
  document.querySelector("main").replaceChildren(html("div", {}, page));
}

function go(address) {
  history.pushState(null, "", address);
  show().then(() => scrollTo(0, 0));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});
document.getElementById("sign-out").addEventListener("click", () => hub("sign-out").finally(() => location.assign("/")));
addEventListener("popstate", show);
show();
