// Forms with data-api="METHOD path" call the API. Regions with data-live refresh themselves.
"use strict";

function say(text, failed) {
  const message = document.getElementById("message");
  Object.assign(message, { textContent: text, className: failed ? "alarm" : "good", hidden: false });
}

// Each runs up to the next section.key=, so spaces around "=" do no harm.
function settingsIn(text) {
  return text.trim().split(/[\s,;]+(?=\w+\.[\w-]+\s*=)/);
}

function listSkipped(rows) {
  const section = document.getElementById("skipped");
  const body = section.querySelector("tbody");
  body.replaceChildren();
  for (const row of rows) {
    const line = body.insertRow();
    for (const key of ["row", "accession", "value", "reason"]) line.insertCell().textContent = row[key];
  }
  section.hidden = false;
}

function asJson(form) {
  const body = JSON.parse(form.dataset.with ?? "{}");
  for (const field of form.querySelectorAll("[name]")) {
    const tick = field.type === "checkbox";
    if ("list" in field.dataset) {
      const values = tick ? (field.checked ? [field.value] : []) : settingsIn(field.value);
      body[field.name] = [...(body[field.name] ?? []), ...values.filter(Boolean)];
    } else if (tick || field.value) {
      body[field.name] = tick ? field.checked : field.value;
    }
  }
  return JSON.stringify(body);
}

async function call(form) {
  if (form.inert || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const [method, path] = form.dataset.api.split(" ");
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content };
  const hasFiles = form.querySelector("[type=file]");
  if (!hasFiles) headers["Content-Type"] = "application/json";
  const body = hasFiles ? new FormData(form) : asJson(form);
  form.inert = true;
  try {
    const response = await fetch(path, { method, headers, body });
    if (response.status === 401) return location.assign("/login");
    const answer = await response.json().catch(() => ({}));
    if (answer.skipped?.length && document.getElementById("skipped")) {
      listSkipped(answer.skipped);
      return say(answer.message, !response.ok);
    }
    if (!response.ok) return say(answer.detail ?? `The node answered ${response.status}.`, true);
    sessionStorage.message = answer.message ?? response.headers.get("Densa-Message") ?? form.dataset.done ?? "";
    if (form.dataset.then) return location.assign(form.dataset.then);
    location.reload();
  } catch {
    say("The node cannot be reached.", true);
  } finally {
    form.inert = false;
  }
}

function isInUse(region) {
  return region.querySelector("select:focus, input:focus, form[data-edited]") || !getSelection().isCollapsed;
}

async function refresh() {
  const region = document.querySelector("[data-live]:not([data-live=off])");
  if (region && !document.hidden && !isInUse(region)) {
    try {
      const response = await fetch(location.href);
      if (response.redirected) return location.assign("/login");
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.getElementById(region.id);
      if (fresh && !isInUse(region) && !fresh.isEqualNode(region)) region.replaceWith(fresh);
    } catch {
      say("The node cannot be reached.", true);
    }
  }
  setTimeout(refresh, 3000);
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.api) return;
  event.preventDefault();
  call(event.target);
});
document.addEventListener("change", ({ target: { form } }) => {
  if (!form) return;
  form.dataset.edited = "";
  if ("auto" in form.dataset) call(form);
});
document.querySelector("[data-print]")?.addEventListener("click", () => print());
if (sessionStorage.message) say(sessionStorage.message, false);
sessionStorage.removeItem("message");
setTimeout(refresh, 1000);
