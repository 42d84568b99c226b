// Keeps the page current by patching it in place, so that scroll, focus and open details stay as they are.

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const STATES = { live: "Live", paused: "Paused", held: "Paused while selecting", offline: "Not answering" };

const button = document.getElementById("live");
let paused = false;

function show(state) {
  button.dataset.state = state;
  button.textContent = STATES[state];
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // What is being read must neither close nor be pushed off its list.
  if (old.matches("[data-hold]") && old.querySelector("details[open]")) return;
  patchAttributes(old, fresh);
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  let next = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let match = next;
    while (match && !(match.nodeName === wanted.nodeName && match.id === wanted.id)) {
      match = wanted.id ? match.nextSibling : null;
    }
    if (match) {
      removeBetween(next, match);
      patch(match, wanted);
      next = match.nextSibling;
    } else {
      old.insertBefore(wanted, next);
    }
  }
  removeBetween(next, null);
}

function removeBetween(first, end) {
  for (let node = first; node !== end; ) {
    const following = node.nextSibling;
    node.remove();
    node = following;
  }
}

function withoutSpacing(root) {
  // White space between blocks would make an inserted block look like a change to all that follow it.
  for (const parent of [root, ...root.querySelectorAll("article, section, footer, .charts")]) {
    for (const node of [...parent.childNodes]) {
      if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
    }
  }
  return root;
}

function reasonToWait() {
  if (paused) return "paused";
  return getSelection().isCollapsed ? null : "held";
}

async function refresh() {
  if (reasonToWait()) return reasonToWait();
  try {
    const response = await fetch(location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) return "offline";
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (!reasonToWait()) patch(withoutSpacing(document.querySelector("main")), withoutSpacing(fresh));
    return reasonToWait() ?? "live";
  } catch {
    return "offline";
  }
}

async function keepRefreshing() {
  if (!document.hidden) show(await refresh());
  setTimeout(keepRefreshing, REFRESH_MS);
}

button.addEventListener("click", () => {
  paused = !paused;
  show(paused ? "paused" : "live");
});
setTimeout(keepRefreshing, REFRESH_MS);
