// Pictures: of tensors cut into pieces, and of a model by layer and module.

const CELL_KINDS = { ".": "nobody", "#": "overlap", _: "padding", " ": "plain" };
const CELL_MEANINGS = { ".": "in no piece", "#": "in several pieces", _: "padding" };

function drawPicture(picture) {
  return picture.layers ? drawModel(picture) : drawPanel(picture);
}

function drawModel({ layers, rows, note }) {
  const titles = layers.map((layer) => element("th", { scope: "col" }, String(layer ?? "–")));
  const isFailed = (cells) => cells.some(([wrong]) => wrong);
  // Wrong modules come first, or a deep model's would lie below the screen.
  const lines = rows.toSorted((a, b) => isFailed(b[1]) - isFailed(a[1])).map(([module, cells]) =>
    element(
      "tr",
      { class: isFailed(cells) ? "failed" : "" },
      element("th", { scope: "row" }, breakable(module)),
      cells.map(([wrong, all]) => element("td", {}, all && drawTensors(wrong, all))),
    ),
  );
  const head = element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "Module \\ layer"), titles));
  const key = [
    [drawCell(" ", true), "wrong, missing or extra"],
    [element("span", { class: "cell partly" }, "◐"), "only on some ranks or experts"],
    [drawCell(" "), "no fault found"],
    [element("b", {}, "–"), "in no single layer"],
  ];
  return element(
    "section",
    { class: "model" },
    element("h3", {}, "The answer, by layer and module"),
    element("ul", {}, key.map((parts) => element("li", {}, parts))),
    element("div", { class: "scroll" }, element("table", {}, head, element("tbody", {}, lines))),
    note && element("p", { class: "quiet" }, note),
  );
}

function drawTensors(wrong, all) {
  const [kind, sign] = wrong === all ? ["marked", "✕"] : wrong ? ["partly", "◐"] : ["plain", ""];
  return element("span", { class: `cell ${kind}`, role: "img", title: `${wrong} of ${all} wrong` }, sign);
}

function breakable(name) {
  return name.split(/(?<=\.)/).map((part) => [part, element("wbr", {})]);
}

function drawPanel({ heading, grids, note }) {
  return element(
    "section",
    {},
    heading && element("h3", {}, heading),
    grids.map((index) => drawGrid(data.pool[index])),
    note && element("p", { class: "quiet" }, note),
  );
}

function drawGrid({ title, rows, wrong, legend, note }) {
  const marked = new Set(wrong.map(String));
  const cells = rows.map((row, y) => [...row].map((letter, x) => drawCell(letter, marked.has(`${y},${x}`))));
  const special = Object.entries(CELL_MEANINGS).filter(([letter]) => rows.some((row) => row.includes(letter)));
  const key = [...legend, ...special].map(([letter, label]) => element("li", {}, drawCell(letter), label));
  if (wrong.length) key.push(element("li", {}, drawCell(" ", true), "wrong"));
  const picture = {
    class: "grid",
    role: "img",
    "aria-label": `${title}, with ${wrong.length} wrong elements marked`,
    style: `--columns: ${rows[0]?.length}`,
  };
  return element(
    "figure",
    {},
    element("figcaption", {}, element("code", {}, title), note && element("span", { class: "quiet" }, ` ${note}`)),
    rows.length && element("div", picture, cells),
    element("ul", {}, key),
  );
}

function drawCell(letter, isWrong = false) {
  if (isWrong) return element("span", { class: "cell marked" }, "✕");
  if (letter in CELL_KINDS) return element("span", { class: `cell ${CELL_KINDS[letter]}` }, letter === "#" && "#");
  // Hues keep clear of red, which means wrong.
  const hue = 45 + (((letter.charCodeAt(0) - 65) * 103 + 105) % 265);
  return element("span", { class: "cell piece", style: `--hue: ${hue}` }, letter);
}
