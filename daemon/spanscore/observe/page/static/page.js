// Keeps the page current by patching it in place, so that what is being read or pointed at stays where it is.

const REFRESH_MS = 2000;
const PATIENCE_MS = 6000;
const STATES = { live: "Live", paused: "Paused", held: "Paused while selecting", offline: "Not answering" };
const IN_USE = ":hover, :focus-visible, [open]";

const button = document.getElementById("live");
let paused = false;
let updatedAt = new Date();

function show(state) {
  button.dataset.state = state;
  button.textContent = STATES[state];
  document.querySelector("#offline time").textContent = updatedAt.toLocaleTimeString();
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.matches("[data-rows]") && old.querySelector(IN_USE)) patchRowsInUse(old, fresh);
  else patchChildren(old, fresh);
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

// The rows keep their order, and new ones come below them.
const appended = new WeakSet();
function patchRowsInUse(old, fresh) {
  const wanted = new Map([...fresh.children].map((row) => [row.id, row]));
  for (const row of [...old.children]) {
    if (wanted.has(row.id)) patch(row, wanted.get(row.id));
    else if (appended.has(row) && !row.matches(IN_USE) && !row.querySelector(IN_USE)) row.remove();
    wanted.delete(row.id);
  }
  for (const row of [...wanted.values()].reverse()) appended.add(old.appendChild(row));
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
  for (const parent of [root, ...root.querySelectorAll("article, section, footer, .charts, [data-rows]")]) {
    for (const node of [...parent.childNodes]) {
      if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
    }
  }
  return root;
}

function update(main, fresh) {
  const focused = document.activeElement;
  const anchor = ["[data-rows] > :hover", ":focus-visible"].map((used) => main.querySelector(used)).find(isInView);
  const top = anchor?.getBoundingClientRect().top;
  patch(withoutSpacing(main), withoutSpacing(fresh));
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
  if (!focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
}

function isInView(element) {
  const box = element?.getBoundingClientRect();
  return box && box.bottom > 0 && box.top < innerHeight;
}

async function refresh() {
  let fresh;
  try {
    const response = await fetch(location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) return "offline";
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return "offline";
  }
  if (paused) return "paused";
  if (!getSelection().isCollapsed) {
    patch(document.getElementById("health"), fresh.getElementById("health"));
    return "held";
  }
  update(document.querySelector("main"), fresh.querySelector("main"));
  updatedAt = new Date();
  return "live";
}

async function keepRefreshing() {
  if (!document.hidden) show(await refresh());
  setTimeout(keepRefreshing, REFRESH_MS);
}

document.addEventListener("click", async ({ target }) => {
  if (target === button) {
    paused = !paused;
    if (button.dataset.state !== "offline") show(paused ? "paused" : "live");
  } else if (target.matches(".copy")) {
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), REFRESH_MS);
  }
});
if (button) setTimeout(keepRefreshing, REFRESH_MS);
