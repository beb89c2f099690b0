// Asks the server for the view that the form describes. The address always names the result on the screen.

const TYPING_PAUSE_MS = 250;
const SLIDING_PAUSE_MS = 60;
const SERVER_GONE = "the server did not answer; is `bit2rack ui` still running?";

const panels = document.getElementById("panels");
const pageError = document.getElementById("page-error");
const [bar, statusText, elapsed] = document.getElementById("state").children;

let running = null; // the newest request's AbortController
let pause = null;
let clock = null;
let touched = []; // the controls that changed since the last good result, newest first
let lastRefusal = {};

function setState(state, text) {
  const isWorking = state === "working";
  document.body.dataset.state = state;
  statusText.textContent = text;
  bar.hidden = !isWorking;
  elapsed.textContent = "";
  clearInterval(clock);
  const since = performance.now();
  if (isWorking) clock = setInterval(() => (elapsed.textContent = `(${Math.round((performance.now() - since) / 1e3)} s)`), 1e3);
  for (const panel of panels.children) panel.classList.toggle("stale", isWorking);
}

function clearErrors() {
  pageError.textContent = "";
  for (const control of controls.values()) control.showError("");
}

// The cause goes beside the control that the server blames, or else beside the likeliest.
function refuse({ error, control, named = [] }) {
  const standing = error === lastRefusal.error ? lastRefusal.name : null;
  const candidates = [control, standing, ...touched.filter((name) => named.includes(name)), ...touched, ...named];
  const blamed = controls.get(candidates.find((name) => controls.has(name)));
  lastRefusal = { error, name: blamed?.name };
  clearErrors();
  if (blamed) blamed.showError(error);
  else pageError.textContent = error;
  setState("refused", panels.children.length ? "That choice was refused. This is the last good result." : "That choice was refused.");
}

async function* eventsOf(response) {
  let pending = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (pending + chunk.value).split("\n");
    pending = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// Each other view gets the choices that it has controls for.
function carryOver(query) {
  for (const link of document.querySelectorAll("nav a")) {
    const known = JSON.parse(link.dataset.controls);
    link.search = new URLSearchParams([...query].filter(([name]) => known.includes(name)));
  }
}

async function request(query) {
  running?.abort();
  const { signal } = (running = new AbortController());
  setState("working", "Working");
  try {
    const response = await fetch(`${location.pathname}?${query}`, { method: "POST", signal });
    for await (const event of eventsOf(response)) {
      if (signal.aborted) return;
      if (event.error) return refuse(event);
      if (event.done) return setState("done", "");
      if (event.progress) statusText.textContent = event.progress;
      for (const [name, file] of Object.entries(event.files ?? {})) controls.get(name)?.showFile(query.get(name), file);
      if (event.scales) for (const each of controls.values()) if (each.slider) each.setScale(event.scales[each.name]);
      for (const [name, value] of Object.entries(event.resting ?? {})) controls.get(name).restAt(value);
      if (event.panels) await accept(query, event.panels);
    }
  } catch (error) {
    if (!signal.aborted) console.error(error);
  }
  if (signal.aborted) return;
  pageError.textContent = SERVER_GONE;
  setState("refused", "");
}

async function accept(query, fresh) {
  touched = [];
  lastRefusal = {};
  clearErrors();
  if (String(query) !== String(new URLSearchParams(location.search))) history.pushState(null, "", `?${query}`);
  const old = new Map([...panels.children].map((panel) => [panel.dataset.name, panel]));
  const shown = fresh.map(({ name, html }) => (old.get(name)?.source === html ? old.get(name) : newPanel(name, html, old.get(name))));
  const kept = new Set(old.values());
  for (const panel of kept) if (!shown.includes(panel)) panel.querySelectorAll("[data-figure]").forEach((chart) => Plotly.purge(chart));
  panels.replaceChildren(...shown);
  for (const panel of shown) panel.classList.remove("stale");
  const charts = await Promise.all(shown.filter((panel) => !kept.has(panel)).map(drawCharts));
  for (const chart of charts.flat()) chart.on("plotly_click", pickPoint);
}

function newPanel(name, html, earlier) {
  const panel = Object.assign(document.createElement("div"), { source: html, innerHTML: html });
  panel.dataset.name = name;
  const earlierTiles = earlier?.querySelectorAll(".tiles strong") ?? [];
  panel.querySelectorAll(".tiles strong").forEach((tile, index) => {
    const was = earlierTiles[index]?.textContent;
    if (was && was !== tile.textContent) tile.parentElement.append(Object.assign(document.createElement("em"), { textContent: `a moment ago: ${was}` }));
  });
  const wasOpen = [...(earlier?.querySelectorAll("details") ?? [])].map((each) => each.open);
  panel.querySelectorAll("details").forEach((each, index) => (each.open = wasOpen[index] ?? false));
  return panel;
}

function pickPoint({ points: [point] }) {
  if (!point.data.meta) return;
  controls.get("side").texts = [point.data.meta];
  controls.get("point").texts = [String(point.pointNumber + 1)];
  changed("point");
}

function changed(name, pauseMs = 0) {
  touched = [...new Set([name, ...touched])];
  // Another frontier has other points.
  if (controls.has("point") && name !== "point") controls.get("point").texts = [];
  if (controls.has("side") && !["point", "side"].includes(name)) controls.get("side").texts = [];
  carryOver(readForm());
  running?.abort();
  clearTimeout(pause);
  setState("working", "Working");
  pause = setTimeout(() => request(readForm()), pauseMs);
}

async function upload(control, file) {
  const mostBytes = Number(document.body.dataset.maxUploadBytes);
  control.input.value = ""; // so that the same file can be chosen again
  let answer = { error: `${file.name} is too large; the page takes files of up to ${mostBytes >> 20} MiB` };
  if (file.size <= mostBytes) {
    setState("working", "Uploading");
    answer = await fetch(`uploads?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file })
      .then((response) => response.json())
      .catch(() => ({ error: SERVER_GONE }));
  }
  if (answer.error) return refuse({ error: answer.error, control: control.name });
  control.showFile(answer.key, answer.name);
  changed(control.name);
}

for (const control of controls.values()) {
  control.element.addEventListener("input", ({ target }) => {
    if (target.type === "file") return target.files.length && upload(control, target.files[0]);
    if (target === control.slider) control.followSlider();
    else control.placeSlider();
    changed(control.name, { text: TYPING_PAUSE_MS, range: SLIDING_PAUSE_MS }[target.type]);
  });
  control.element.querySelector(".file button")?.addEventListener("click", () => {
    control.showFile("", "");
    changed(control.name);
  });
}

document.querySelector("form").addEventListener("submit", (event) => event.preventDefault());
panels.addEventListener("click", ({ target }) => {
  if (target.matches(".command button")) navigator.clipboard.writeText(target.previousElementSibling.textContent);
});

// The address goes to the server as it is, so that a fault in it is named and never dropped.
function restore() {
  const query = new URLSearchParams(location.search);
  touched = [];
  clearTimeout(pause);
  writeForm(query);
  carryOver(query);
  request(query);
}

addEventListener("popstate", restore);
restore();
