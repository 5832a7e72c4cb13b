// Keeps a page live. It fetches the page again and changes only what differs, so that the focus,
// a selection and what is being typed all stay.
"use strict";

const EVERY_MS = 2000;
const TIMEOUT_MS = 15000;
const main = document.getElementById("main");
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
let paused = false;
let updated = new Date();

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = clock.format(new Date(time.dateTime));
  }
}

const idOf = (node) => node?.getAttribute?.("id") ?? "";

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // The reader opens and closes a <details>, and the hub knows nothing of that.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A node with an id is only ever matched with its own twin, so a button keeps its meaning.
  const children = [...fresh.childNodes];
  const wanted = new Set(children.map(idOf));
  const kept = new Map();
  for (const node of [...old.childNodes].filter(idOf)) {
    if (wanted.has(idOf(node))) kept.set(idOf(node), node);
    else node.remove();
  }
  let at = old.firstChild;
  const dropOne = () => {
    const next = at.nextSibling;
    at.remove();
    at = next;
  };
  for (const child of children) {
    const twin = kept.get(idOf(child));
    while (twin && at && !idOf(at)) dropOne();
    if (at && idOf(at) === idOf(child) && at.nodeName === child.nodeName) {
      update(at, child);
      at = at.nextSibling;
    } else if (twin) {
      update(old.insertBefore(twin, at), child);
    } else {
      old.insertBefore(child, at);
    }
  }
  while (at) dropOne();
}

function say(text) {
  if (stale.textContent !== text) stale.textContent = text;
  pause.textContent = paused ? "Paused" : text ? "Offline" : "Live";
  pause.dataset.state = pause.textContent;
}

async function refresh() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.status === 401 || reply.status === 404) return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (paused) return;
    showLocalTimes(page);
    update(main, page.getElementById("main"));
    updated = new Date();
    say("");
  } catch {
    say(`The hub does not answer. This is how the lab stood at ${clock.format(updated)}.`);
  }
}

async function keepLive() {
  if (!paused && !document.hidden) await refresh();
  setTimeout(keepLive, EVERY_MS);
}

showLocalTimes(document);

if (main.hasAttribute("data-live")) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    say(stale.textContent);
  });
  say("");
  setTimeout(keepLive, EVERY_MS);
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Enter in the reason presses the first button, which is Drain unless the device is drained.
// Somebody else may have drained it while the reason was typed, so Restore asks first.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.target.name !== "reason") return;
  const restores = !document.getElementById("drain");
  if (restores && !confirm("It is drained. Put it back in service?")) event.preventDefault();
});

// The demo's link has its token after the #, which a browser never sends.
if (location.pathname === "/sign-in" && location.hash) {
  document.getElementById("token").value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
}
