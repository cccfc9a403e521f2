// Forms with data-api="METHOD path" call the API.
import { csrfToken, leaveForLogin, refresh } from "./refresh.js";

const NEWS_MS = 10000;
let fading;

// `kind` is good, caution or alarm. A message that is `passing` tells of a state that may soon end.
function say(text, kind, passing) {
  const message = document.getElementById("message");
  Object.assign(message, { textContent: text, className: kind, hidden: false });
  clearTimeout(fading);
  if (passing) fading = setTimeout(() => (message.hidden = true), NEWS_MS);
}

// Each runs up to the next section.key=, so spaces around "=" do no harm.
function settingsIn(text) {
  return text.trim().split(/[\s,;]+(?=\w+\.[\w-]+\s*=)/);
}

// Each row is a list of texts and elements.
function fillTable(id, rows) {
  const section = document.getElementById(id);
  const body = section.querySelector("tbody");
  body.replaceChildren();
  for (const cells of rows) {
    const line = body.insertRow();
    for (const cell of cells) line.insertCell().append(cell ?? "");
  }
  section.hidden = false;
}

function outcomeOf(file) {
  if (file.refusal) return `Refused: ${file.refusal}`;
  if (!file.study_id) return "Ignored: it is a report of Densa's own";
  return Object.assign(document.createElement("a"), { href: `/studies/${file.study_id}`, textContent: `Study ${file.study_id}` });
}

// True if the answer has a table of details, which a reload would lose.
function showDetails(answer) {
  if (answer.files) {
    fillTable("uploaded", answer.files.map((file) => [file.name, outcomeOf(file)]));
    return true;
  }
  if (answer.skipped?.length && document.getElementById("skipped")) {
    fillTable("skipped", answer.skipped.map((row) => [row.row, row.accession, row.value, row.reason]));
    return true;
  }
  return false;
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

async function show(response, form) {
  if (response.status === 401) return leaveForLogin();
  const answer = await response.json().catch(() => ({}));
  const success = answer.refused?.length || answer.skipped?.length ? "caution" : "good";
  if (showDetails(answer)) {
    say(answer.message, response.ok ? success : "alarm");
    return refresh();
  }
  const passing = "passing" in form.dataset;
  if (!response.ok) return say(answer.detail ?? `The node answered ${response.status}.`, "alarm", passing);
  const text = answer.message ?? response.headers.get("Densa-Message") ?? form.dataset.done;
  if (text) sessionStorage.message = JSON.stringify([text, success, passing]);
  if (form.dataset.then) return location.assign(form.dataset.then);
  location.reload();
}

async function call(form) {
  if (form.inert || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const [method, path] = form.dataset.api.split(" ");
  const headers = { "X-CSRF-Token": csrfToken };
  const hasFiles = form.querySelector("[type=file]");
  if (!hasFiles) headers["Content-Type"] = "application/json";
  const body = hasFiles ? new FormData(form) : asJson(form);
  form.inert = true;
  try {
    await show(await fetch(path, { method, headers, body }), form);
  } catch {
    say("The node did not answer. Check whether that was done, and try again.", "alarm", true);
  } finally {
    form.inert = false;
    if ("auto" in form.dataset) form.reset(); // or choosing the same files would be no change
  }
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
if (sessionStorage.message) say(...JSON.parse(sessionStorage.message));
sessionStorage.removeItem("message");
