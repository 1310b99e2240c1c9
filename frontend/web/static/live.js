// Keeps the parts of a page that are marked data-live up to date, and says so when they are not.
// Without this file every page works, and stands still.
const PAUSE = 3000;
const OLD = 8000; // with no answer for this long, what is shown no longer counts as current
const DOUBLE_CLICK = 1000;
const parts = new Map(
  [...document.querySelectorAll("[data-live]")].map((part) => [part.id, { html: part.innerHTML, current: Date.now() }]),
);
const notice = document.getElementById("stale");
let answered = Date.now();
let problem = "";

function isSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && part.contains(selection.anchorNode) && !("headline" in part.dataset);
}

// What somebody is typing, selecting or reading further up in a log stays as it is.
function isInUse(part) {
  return (
    [...part.querySelectorAll("input")].some((input) => input.value !== input.defaultValue || input.matches(":focus")) ||
    [...part.querySelectorAll(".log")].some((log) => log.scrollTop < -1) ||
    isSelected(part)
  );
}

// The keyboard stays on the same control, and never slips to another.
function replace(part, html) {
  const name = (control) => [control.tagName, control.id, control.href, control.ariaLabel].join();
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  part.innerHTML = html;
  [...part.querySelectorAll("a, button, .log")].find((control) => name(control) === focused)?.focus({ preventScroll: true });
}

// Returns what is wrong, if anything is.
async function refresh() {
  const response = await fetch(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return (page.getElementById("problem") ?? page.body).textContent;
  answered = Date.now();
  for (const [id, shown] of parts) {
    const part = document.getElementById(id);
    const fresh = page.getElementById(id)?.innerHTML ?? "";
    if (fresh !== shown.html && !isInUse(part)) {
      replace(part, fresh);
      shown.html = fresh;
    }
    if (fresh === shown.html) shown.current = answered;
  }
  return "";
}

// Old parts are dimmed, and dated in a notice that stays in view.
function showAge() {
  const why = problem || (Date.now() - answered > OLD ? "the pool does not answer." : "");
  const old = [...parts].filter(([, shown]) => why || answered - shown.current > PAUSE);
  for (const id of parts.keys()) document.getElementById(id).classList.toggle("old", old.some(([other]) => other === id));
  document.body.classList.toggle("unknown", Boolean(why));
  notice.hidden = !old.length;
  if (old.length) {
    const since = new Date(Math.min(...old.map(([, shown]) => shown.current))).toLocaleTimeString();
    const text = why
      ? `This page is out of date, as of ${since}: ${why}`
      : `What is dimmed is as of ${since}. It stands still while you select, type or scroll in it.`;
    if (notice.textContent !== text) notice.textContent = text;
  }
}

async function keepFresh() {
  if (!document.hidden) problem = await refresh().catch(() => "glidepool web does not answer.");
  showAge();
  setTimeout(keepFresh, PAUSE);
}

// An error page is loaded again once, when that would work. If the address is a download, the page stays.
async function tryAgain() {
  const response = await fetch(location.href).catch(() => null);
  response?.body?.cancel();
  if (response?.ok) {
    document.querySelector("[data-reload]").textContent = "It works again.";
    location.reload();
  } else {
    setTimeout(tryAgain, PAUSE);
  }
}

if (parts.size) {
  setTimeout(keepFresh, PAUSE);
  setInterval(showAge, 500);
} else if (document.querySelector("[data-reload]")) {
  setTimeout(tryAgain, PAUSE);
}

// A second click would make a second task while a form is on its way. Just after, it would hit whichever button has
// come to lie under the pointer.
let isSent = false;
addEventListener("pageshow", () => {
  isSent = false;
  const buttons = document.querySelectorAll("#done ~ [data-live] button");
  for (const button of buttons) button.disabled = true;
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), DOUBLE_CLICK);
});
addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (isSent || (question && !confirm(question))) event.preventDefault();
  else isSent = true;
});
