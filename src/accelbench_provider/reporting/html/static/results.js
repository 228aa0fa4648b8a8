// The Results view (a grid of benchmarks by devices), a cell's dialog, and the Provenance view.

const FAILED = ["failed", "timeout", "oom", "mismatch"];
const MEASURES = [
  ["Time or result"],
  ["Samples a second", "throughput", "", "higher"],
  ["Compile time", "compile_time", "s", "lower"],
  ["Peak memory", "peak_memory", "bytes", "lower"],
];
const UNITS = { throughput: "samples/s", compile_time: "s", peak_memory: "bytes", peak_buffer_memory: "bytes", recompilations: "count", cpu_fallbacks: "count" };
// A metric whose direction is unknown has no sign, and so no best result and no speed-up.
const SIGNS = { lower: 1, higher: -1 };
const hasFailed = (cell) => FAILED.includes(cell.status);
const isDisturbed = (cell) => cell.status === "disturbed";

main.rows.forEach((row) => (row.cells = []));
main.cells.forEach((cell, index) => {
  cell.index = index;
  main.rows[cell.row].cells[cell.column] = cell;
});

function resultsView(view) {
  if (!main.rows.length) return fill(view, quiet("There are no results yet."));
  const FILTERS = { Everything: () => true, Failures: hasFailed, Slower: (cell) => cell.slower, Disturbed: isDisturbed };
  let [measure, filter, matches] = [MEASURES[0], FILTERS.Everything, () => true];
  const valueOf = (row, cell) => cell?.metrics[measure[1] ?? row.metric];

  function isBest(row, cell) {
    const sign = SIGNS[measure[3] ?? row.better];
    if (!sign) return false;
    const real = row.cells.filter((c) => c.status === "ok" && !main.columns[c.column].emulated && valueOf(row, c) != null);
    return real.length > 1 && real.includes(cell) && real.every((c) => sign * valueOf(row, c) >= sign * valueOf(row, cell));
  }

  function cellOf(row, index) {
    const cell = row.cells[index];
    if (!cell) return "";
    const classes = [hasFailed(cell) && "failure", cell.status === "skipped" && "quiet", cell.stale && "stale"];
    classes.push(isBest(row, cell) && "best", main.columns[index].emulated && "hatched");
    const text = cell.status === "ok" || isDisturbed(cell) ? amount(valueOf(row, cell), measure[2] ?? row.unit) || "–" : cell.status;
    const slower = cell.slower && !measure[1] && el("small", { class: cell.slower[1] === "confirmed" ? "bad" : "warning" }, percent(cell.slower[0]) || (row.better ? "worse" : "changed"), " ");
    const title = [cell.note, cell.stale && `Not measured last night. From ${cell.stale}`].filter(Boolean).join(". ") || null;
    const button = el("button", { title, onclick: () => showCell(cell.index) }, slower, isDisturbed(cell) && el("small.warning", null, "disturbed "), cell.notCompared && el("small.warning", null, "not compared "), text);
    return el("td.number", { class: classes.filter(Boolean).join(" ") }, button);
  }

  const benchmark = {
    title: "Benchmark",
    class: "label",
    key: (row) => row.name,
    cell: (row) => [row.name, " ", el("small.quiet.whole", null, qualifiers(row)), row.smoke && tag("smoke")],
  };
  const devices = main.columns.map((column, index) => ({
    title: [deviceName(index), el("small", { title: column.hardware }, column.hardware || column.device)],
    class: "number",
    key: (row) => (row.cells[index]?.status === "ok" ? valueOf(row, row.cells[index]) : null),
    cell: (row) => cellOf(row, index),
  }));
  const grid = table([benchmark, ...devices], main.rows, "grid");
  grid.style.maxWidth = `${520 + 220 * devices.length}px`;
  const count = el("span.quiet", null, counted(main.rows.length, "benchmark"));
  function refresh() {
    const rows = main.rows.filter((row) => matches(`${row.name} ${qualifiers(row)}`) && row.cells.some(filter));
    grid.show(rows);
    count.textContent = counted(rows.length, "benchmark");
  }
  fill(
    view,
    el(
      "div.controls",
      null,
      searchBox("Search benchmarks", (test) => refresh((matches = test))),
      choice("Show", Object.keys(FILTERS), (index) => refresh((filter = Object.values(FILTERS)[index]))),
      choice("Measure", MEASURES.map(([name]) => name), (index) => refresh((measure = MEASURES[index]))),
      count,
      downloadButton("results.csv"),
    ),
    grid,
    quiet("Each benchmark's newest result: the median of its undisturbed processes. Bold is the best in its row, and italics are from before the last night. “Not compared” marks an output that could not be checked against eager's. Click a cell for its log and provenance."),
  );
}

const showCell = showingErrors(async (index) => {
  const cell = main.cells[index];
  const [row, column, details] = [main.rows[cell.row], main.columns[cell.column], (await part("details"))[index]];
  const metrics = Object.entries(cell.metrics).map(([name, value]) => [name, amount(value, name === row.metric ? row.unit : (UNITS[name] ?? ""))]);
  if (details.values.length) metrics.push(["each process", details.values.map(([value, disturbed]) => (amount(value, row.unit) || "no value") + (disturbed ? " (disturbed)" : "")).join(", ")]);
  const hasHistory = !column.emulated && !row.smoke;
  const operators = isEmbedded("operators") || manifest.files.operators ? await part("operators").catch(() => ({})) : {};
  const own = operators[`${cell.row},${cell.column}`]?.measured ?? [];
  openDialog(
    row.name,
    quiet(deviceName(cell.column), " · ", qualifiers(row), row.smoke && tag("smoke"), cell.stale && tag(`from ${cell.stale}`)),
    el("p", null, el("b", { class: hasFailed(cell) ? "bad" : isDisturbed(cell) ? "warning" : "" }, cell.status), cell.note && `, ${cell.note}`, hasHistory && [" · ", el("button", { onclick: () => showHistoryOf(row) }, "History")]),
    details.notes.map((note) => el("p", null, note)),
    details.log && [el("h3", null, "The end of its log"), el("pre", null, details.log)],
    metrics.length > 0 && [el("h3", null, "Measured"), facts(metrics)],
    own.length > 0 && [el("h3", null, "Operators"), table(operatorColumns(row.unit, own), own)],
    el("h3", null, "Provenance"),
    facts(details.facts.map(([key, value]) => [key, key === "commit" ? link(value, details.commit) : value])),
    details.command && [el("h3", null, "The whole log"), el("pre", null, details.command)],
  );
});

function operatorColumns(unit, operators) {
  const largest = Math.max(...operators.map(([, value]) => value));
  return [
    { title: "Operator", class: "label", key: ([name]) => name, cell: ([name]) => name },
    { title: "In a step", class: "number", key: ([, value]) => value, cell: ([, value]) => amount(value, unit) },
    { title: "", class: "wide", cell: ([, value]) => bar(value / largest) },
  ];
}

async function provenanceView() {
  const details = await part("details");
  const OWN = ["run", "time", "device_name", "image", "chips_used", "seed"];
  const rows = [...groupBy(main.cells, (cell) => cell.column)].sort(([a], [b]) => a - b);
  function versionsOf(cells) {
    const found = groupBy(cells.flatMap((cell) => details[cell.index].facts), ([key]) => key);
    const kinds = [...found].filter(([key]) => !OWN.includes(key));
    return kinds.map(([key, own]) => `${key} ${[...new Set(own.map(([, value]) => value))].slice(0, 5).join(" or ")}`).join(" · ");
  }
  const columns = [
    { title: "Device", class: "whole", cell: ([column]) => deviceName(column) },
    { title: "Hardware", cell: ([column]) => main.columns[column].hardware },
    { title: "With", class: "label", cell: ([, cells]) => versionsOf(cells) },
  ];
  fill(document.getElementById("versions"), rows.length ? table(columns, rows) : quiet("There are no results yet."));
}
