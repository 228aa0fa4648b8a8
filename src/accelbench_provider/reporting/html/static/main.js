// Switches between views, building each on first use, and handles the first screen's buttons.

const VIEWS = { results: resultsView, history: historyView, backends: backendsView, devices: devicesView, cost: costView, provenance: provenanceView };
const built = new Map();
const nav = document.querySelector("nav");
const viewNamed = (name) => document.querySelector(`[data-view="${name}"]`);
let shown;

/** Shows a view. A view may return a function that draws its first chart, which `hasOwnDrawing` skips. */
async function show(name, hasOwnDrawing = false) {
  shown = name;
  if (hasOwnDrawing) location.hash = name;
  for (const other of Object.keys(VIEWS)) viewNamed(other).hidden = other !== name;
  for (const tab of nav.children) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  const isNew = !built.has(name);
  if (isNew) built.set(name, VIEWS[name](viewNamed(name)));
  try {
    const draw = await built.get(name);
    if (hasOwnDrawing) nav.scrollIntoView();
    else if (isNew && typeof draw === "function") await draw();
  } catch (error) {
    viewNamed(name).prepend(el("p.notice", null, error.message));
  }
}

async function showViewFromHash() {
  const name = Object.hasOwn(VIEWS, location.hash.slice(1)) ? location.hash.slice(1) : "results";
  if (name === shown) return;
  const isFirst = !shown;
  await show(name);
  if (!isFirst && nav.getBoundingClientRect().top > innerHeight / 2) nav.scrollIntoView();
}

async function showFailures() {
  await show("results", true);
  const filter = viewNamed("results").querySelector("select");
  filter.value = "Failures";
  filter.dispatchEvent(new Event("change"));
}

/** Shows the last run's age, because an old report is the only sign that a schedule has stopped. */
function showAge() {
  const age = document.getElementById("age");
  const days = Math.floor((Date.now() - runTime(age?.dataset.run ?? "")) / 864e5);
  if (days >= 2) fill(age, el("b.warning", null, `(${counted(days, "day")} ago)`));
}

document.addEventListener("click", ({ target }) => {
  const { cell, series, download: file, failures } = target.closest("button")?.dataset ?? {};
  if (target === dialog && !getSelection().toString()) dialog.close();
  else if (cell) showCell(Number(cell));
  else if (series) showSeries(Number(series));
  else if (file) download(file);
  else if (failures != null) showFailures();
});
addEventListener("hashchange", showViewFromHash);
showAge();
rankingCard();
await showViewFromHash();
document.body.dataset.ready = "";
