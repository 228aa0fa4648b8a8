// The Backends view: backend against backend, and each device against the CPU.

const setupLabel = ([column, engine]) => [deviceName(column), engine && ` ${engine}`];

function showRatios(one, isInverted) {
  const [base, contender] = isInverted ? [one.contender, one.base] : [one.base, one.contender];
  const rows = one.models.map((model, index) => [model, isInverted ? 1 / one.ratios[index] : one.ratios[index]]).sort((a, b) => b[1] - a[1]);
  const columns = [
    { title: "Model", class: "label", key: ([model]) => model, cell: ([model]) => model },
    { title: "Times as fast", class: "number", key: ([, ratio]) => ratio, cell: ([, ratio]) => times(ratio) },
    { title: "", class: "wide", cell: ([, ratio]) => bar(ratio / rows[0][1]) },
  ];
  openDialog(
    [setupLabel(contender), " against ", setupLabel(base)],
    quiet(`${one.case}: ${times(isInverted ? 1 / one.mean : one.mean)}, the geometric mean over ${counted(rows.length, "model")}.`),
    table(columns, rows),
    one.leftOut.length > 0 && quiet(`Left out, as they did not pass on both at the same batch size: ${one.leftOut.join(", ")}.`),
  );
}

function backendCard(found) {
  const engines = [...new Set(found.flatMap((one) => [one.base[1], one.contender[1]]))];
  const column = found[0].base[0];
  function cellAt(row, against) {
    const between = (a, b) => found.find((one) => one.contender[1] === engines[a] && one.base[1] === engines[b]);
    const one = between(row, against) ?? between(against, row);
    const isInverted = one !== between(row, against);
    return one && ratioButton(isInverted ? 1 / one.mean : one.mean, counted(one.models.length, "model"), () => showRatios(one, isInverted));
  }
  return el(
    "div.card",
    { class: `${main.columns[column].emulated ? "hatched" : ""} ${engines.length > 4 ? "broad" : ""}` },
    el("h3", null, deviceName(column), " ", el("small.quiet", null, found[0].case)),
    matrix("against", engines, engines, cellAt),
  );
}

async function backendsView(view) {
  const { backends, cpu } = await part("speed-ups");
  const cards = [...groupBy(backends, (one) => `${one.base[0]} ${one.case}`).values()].map(backendCard);
  const largest = Math.max(...cpu.map((one) => one.mean));
  const columns = [
    { title: "Device", class: "whole", key: (one) => one.contender[0], cell: (one) => setupLabel(one.contender) },
    { title: "Against", class: "whole", cell: (one) => setupLabel(one.base) },
    { title: "In", class: "whole", key: (one) => one.case, cell: (one) => one.case },
    { title: "Models", class: "number", cell: (one) => `${one.models.length} of ${one.models.length + one.leftOut.length}` },
    { title: "Times as fast", class: "number", key: (one) => one.mean, cell: (one) => el("button", { onclick: () => showRatios(one, false) }, times(one.mean)) },
    { title: "", class: "wide", cell: (one) => bar(one.mean / largest) },
  ];
  fill(
    view,
    el("div.controls", null, quiet("How many times as fast each row is as each column: the geometric mean over the models that both passed in one run, at the same dtype and batch size."), downloadButton("speed-ups.csv")),
    cards.length ? el("div.tiles", null, cards) : quiet("No device has run a model on two backends."),
    el("h2", null, "Each device against the CPU"),
    cpu.length ? table(columns, cpu) : quiet("No model has run on both an accelerator and a CPU. A workload's devices: [cuda, cpu] does that on one machine."),
  );
}
