// Keeps the parts of a page that are marked data-live up to date. Without this file every page works, and stands still.
const PAUSE = 3000;
const shown = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
const stale = document.getElementById("stale");

// What somebody is typing, selecting or reading further up in a log stays as it is.
function isInUse(part) {
  const selection = getSelection();
  return (
    [...part.querySelectorAll("input")].some((input) => input.value !== input.defaultValue || input.matches(":focus")) ||
    [...part.querySelectorAll(".log")].some((log) => log.scrollTop < -1) ||
    (!selection.isCollapsed && part.contains(selection.anchorNode))
  );
}

// The keyboard stays on the same control, and never slips to another.
function replace(part, html) {
  const name = (control) => [control.tagName, control.id, control.href, control.ariaLabel].join();
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  part.innerHTML = html;
  [...part.querySelectorAll("a, button, .log")].find((control) => name(control) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return (page.getElementById("problem") ?? page.body).textContent;
  if (!shown.size) location.reload();
  for (const [id, html] of shown) {
    const part = document.getElementById(id);
    const fresh = page.getElementById(id)?.innerHTML ?? "";
    if (fresh !== html && !isInUse(part)) {
      replace(part, fresh);
      shown.set(id, fresh);
    }
  }
}

async function keepFresh() {
  if (!document.hidden) {
    const problem = await refresh().catch(() => "glidepool web does not answer.");
    stale.hidden = !problem || !shown.size;
    stale.textContent = problem ? `This page is out of date: ${problem}` : "";
  }
  setTimeout(keepFresh, PAUSE);
}

if (shown.size || document.querySelector("[data-reload]")) setTimeout(keepFresh, PAUSE);

// A second click while a form is on its way would make a second task.
let isSent = false;
addEventListener("pageshow", () => (isSent = false));
addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (isSent || (question && !confirm(question))) event.preventDefault();
  else isSent = true;
});
