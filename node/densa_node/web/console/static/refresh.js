// Keep an open page true: renew its data-live region, and leave it when its login has ended.

export const csrfToken = document.querySelector("meta[name=csrf-token]").content;
const PAUSE_MS = 3000;
const PATIENCE_MS = 10000;

export function leaveForLogin() {
  document.querySelector("main").replaceChildren();
  location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
}

// Elements with the same key stand for the same thing, so a link or a button that has the focus
// never comes to mean another study or another action.
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const identity = node.id || (node.getAttribute("href") ?? node.dataset.api ?? node.getAttribute("class"));
  return `${node.nodeName} ${identity}`;
}

function isInUse(form) {
  return form.inert || "edited" in form.dataset || form.querySelector("select:focus, input:focus");
}

// Change only what differs, so that the focus and a selection stay where they are.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof HTMLFormElement) {
    if (!isInUse(old)) old.replaceWith(fresh);
  } else if (old instanceof Element) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    updateChildren(old, fresh);
  } else {
    old.nodeValue = fresh.nodeValue;
  }
}

function updateChildren(parent, fresh) {
  const left = [...parent.childNodes];
  for (const child of [...fresh.childNodes]) {
    const candidates = child instanceof Element ? left : left.slice(0, 1);
    const place = candidates.findIndex((old) => keyOf(old) === keyOf(child));
    if (place < 0) {
      parent.insertBefore(child, left[0] ?? null);
    } else {
      for (const skipped of left.splice(0, place)) skipped.remove();
      update(left.shift(), child);
    }
  }
  for (const old of left) old.remove();
}

function get(address) {
  return fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
}

async function renewRegion(region) {
  const response = await get(location.href);
  if (response.redirected) return leaveForLogin();
  if (response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  update(region, page.getElementById(region.id));
}

export async function refresh() {
  const notice = document.getElementById("connection");
  try {
    const session = await get("/session");
    if (session.status === 401) return leaveForLogin();
    if ((await session.json()).csrf_token !== csrfToken && session.ok) return location.reload();
    const region = document.querySelector("[data-live]");
    if (region && !document.hidden) await renewRegion(region);
    notice.hidden = session.ok;
  } catch {
    notice.hidden = false;
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, PAUSE_MS);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
setTimeout(keepRefreshing, 1000);
