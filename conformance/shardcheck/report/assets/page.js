"use strict";
// Text from a report reaches the page only through `element`, as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const matrix = document.getElementById("matrix");
const dialog = document.getElementById("detail");
const cases = new Map(data.cases.map((item) => [item.id, { ...item, results: item.results.map(unpack) }]));
// Few enough cases are listed without being asked for.
const OPEN_UP_TO = 40;
const toggled = new Map();
const CELL_KINDS = { ".": "nobody", "#": "overlap", _: "padding", " ": "plain" };
const CELL_MEANINGS = { ".": "in no piece", "#": "in several pieces", _: "padding" };

function unpack(indices) {
  if (!indices) return null;
  const [verdict, message, cause, known, rerun, statements, panels] = indices.map((index) => data.pool[index]);
  return { verdict, message, cause, known, rerun, statements, panels, failed: data.failures.includes(verdict) };
}

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

// The table of families and cases

function fillFilters() {
  const distinct = (read) => [...new Set(data.cases.flatMap(read))].sort();
  const choices = {
    grade: data.grades,
    operation: distinct((item) => item.operation),
    feature: distinct((item) => item.features),
    verdict: data.verdicts,
  };
  for (const [name, values] of Object.entries(choices)) {
    filters.elements[name].append(...values.map((value) => new Option(value, value)));
  }
  filters.elements.run.append(...data.runs.map((title, run) => new Option(title, run)));
}

function hasVerdict(item, runs, wanted) {
  if (wanted === "differs") return new Set(item.results.map((result) => result?.verdict)).size > 1;
  const tests = {
    "": () => true,
    failed: (result) => result.failed,
    unexpected: (result) => result.failed && !result.known,
  };
  const test = tests[wanted] ?? ((result) => result.verdict === wanted);
  return runs.some((run) => item.results[run] && test(item.results[run]));
}

function drawMatrix() {
  const chosen = Object.fromEntries(new FormData(filters));
  const runs = chosen.run ? [Number(chosen.run)] : [...data.runs.keys()];
  const shown = [...cases.values()].filter(
    (item) =>
      `${item.id} ${item.purpose}`.toLowerCase().includes(chosen.search.trim().toLowerCase()) &&
      [item.grade, ""].includes(chosen.grade) &&
      [item.operation, ""].includes(chosen.operation) &&
      [...item.features, ""].includes(chosen.feature) &&
      hasVerdict(item, runs, chosen.verdict),
  );
  const families = new Map();
  for (const item of shown) {
    const family = item.id.split("/")[0];
    if (!families.has(family)) families.set(family, []);
    families.get(family).push(item);
  }
  const titles = ["Family", "Grade", ...runs.map((run) => data.runs[run])];
  matrix.replaceChildren(
    element("thead", {}, element("tr", {}, titles.map((title) => element("th", { scope: "col" }, title)))),
    ...[...families].flatMap(([name, members]) => drawFamily(name, members, runs, shown.length <= OPEN_UP_TO)),
  );
  document.getElementById("count").textContent =
    `${shown.length} of ${cases.size} cases. ` +
    (shown.length ? "Open a family for its cases, and a verdict for its details." : "Clear a filter to see more.");
}

function drawFamily(name, members, runs, openByDefault) {
  const toggle = element("button", { class: "family" }, name);
  const list = element("tbody", { class: "cases" });
  const setOpen = (open) => {
    toggle.setAttribute("aria-expanded", open);
    list.replaceChildren(...(open ? members.map((item) => caseRow(item, runs)) : []));
  };
  toggle.addEventListener("click", () => {
    toggled.set(name, !list.childElementCount);
    setOpen(toggled.get(name));
  });
  setOpen(toggled.get(name) ?? openByDefault);
  const grades = data.grades.filter((grade) => members.some((item) => item.grade === grade));
  const rows = grades.map((grade, index) => {
    const graded = members.filter((item) => item.grade === grade);
    return element(
      "tr",
      {},
      index === 0 && element("th", { scope: "rowgroup", rowspan: grades.length }, toggle),
      element("td", { class: "quiet" }, grade),
      runs.map((run) => scoreCell(graded.map((item) => item.results[run]).filter(Boolean))),
    );
  });
  return [element("tbody", { class: "scores" }, rows), list];
}

function scoreCell(results) {
  if (!results.length) return element("td", { class: "quiet" }, "not run");
  const count = (verdict) => results.filter((result) => result.verdict === verdict).length;
  const present = data.verdicts.filter(count);
  const failed = results.filter((result) => result.failed).length;
  const parts = present.map((verdict) => element("i", { class: verdict, style: `flex-grow: ${count(verdict)}` }));
  return element(
    "td",
    {
      title: present.map((verdict) => `${count(verdict)} ${verdict}`).join(", "),
      class: failed || count("pass") ? "" : "quiet",
    },
    `${count("pass")}/${results.length}`,
    failed && element("b", { class: "failed", "aria-label": `${failed} failed` }, ` ✕${failed}`),
    element("div", { class: "bar" }, parts),
  );
}

function caseRow(item, runs) {
  const first = runs.find((run) => item.results[run]?.failed) ?? runs.find((run) => item.results[run]);
  const name = element("button", { class: "case", "data-case": item.id, "data-run": first }, item.id);
  return element(
    "tr",
    {},
    element("th", { scope: "row", title: item.purpose }, name),
    element("td", { class: "quiet" }, item.grade),
    // One tab stop a row: the details lead on to the other implementations.
    runs.map((run) => element("td", {}, item.results[run] && verdictButton(item, run, { tabindex: -1 }))),
  );
}

function verdictButton(item, run, attributes, prefix = "") {
  const { verdict } = item.results[run];
  const target = { class: `chip ${verdict}`, "data-case": item.id, "data-run": run };
  return element("button", { ...target, ...attributes }, prefix + verdict);
}

// One case's details

function showDetail(item, run) {
  const result = item.results[run];
  const rerun = result.rerun.join(item.id);
  const facts = [
    ["Verdict", `${result.verdict}: ${data.meanings[result.verdict]}`],
    ["Diagnosis", result.message && element("pre", {}, result.message)],
    ["Likely cause", result.cause],
    ["Known failure", result.known],
    ["Must refuse", item.codes.join(" or ")],
    ["Rerun", rerun && element("pre", { class: "command" }, rerun)],
    ["Statements", result.statements && element("pre", {}, result.statements)],
  ].filter(([, value]) => value);
  const choices = data.runs.map(
    (title, other) =>
      item.results[other] && verdictButton(item, other, { "aria-pressed": other === run }, `${title}: `),
  );
  document.getElementById("detail-title").textContent = item.id;
  document.getElementById("detail-body").replaceChildren(
    element("p", {}, item.purpose),
    element("p", { class: "quiet" }, [item.operation, item.grade, ...item.features].join(" · ")),
    element("div", { class: "choices", role: "group", "aria-label": "Implementation" }, choices),
    element("dl", {}, facts.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    element("div", { class: "panels" }, result.panels.map((index) => drawPanel(data.pool[index]))),
  );
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[aria-pressed=true]").focus();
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

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-case]");
  if (button) showDetail(cases.get(button.dataset.case), Number(button.dataset.run));
});
filters.addEventListener("input", drawMatrix);
filters.addEventListener("submit", (event) => event.preventDefault());
// The fields are cleared only after this event.
filters.addEventListener("reset", () => setTimeout(drawMatrix));
fillFilters();
drawMatrix();
