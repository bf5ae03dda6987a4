// The filters, and which cases they leave.

const filters = byId("filters");
const fields = [...filters.elements].filter((field) => field.name);
// What each case has, for the filters that choose among cases.
const FACETS = {
  grade: (item) => [item.grade],
  operation: (item) => [item.operation],
  feature: (item) => item.features,
  model: (item) => item.models,
  source: (item) => item.forms.slice(0, 1),
  target: (item) => item.forms.slice(1),
  change: (item) => (item.change ? [item.change] : []),
};
const VERDICT_TESTS = {
  "": () => true,
  failed: (result) => result.failed,
  unexpected: (result) => data.failures.includes(result.verdict) && !result.known,
  differs: (_, item) => new Set(item.results.filter(isTaken).map((result) => result.verdict)).size > 1,
};

function isTaken(result) {
  return result && result.verdict !== "unsupported";
}

function fillFilters() {
  const fill = (name, values) => filters.elements[name].append(...values.map((value) => new Option(value, value)));
  for (const [name, read] of Object.entries(FACETS)) {
    const values = [...new Set([...cases.values()].flatMap(read))].sort();
    fill(name, name === "grade" ? data.grades : values);
    filters.elements[name].closest("label").hidden = !values.length;
  }
  fill("verdict", [...data.verdicts, NOT_CHECKED]);
  filters.elements.run.append(...data.runs.map((title, run) => new Option(title, data.keys[run])));
}

// Returns the names of the view's filters that these reports do not have, which stay off.
function setFilters(view) {
  for (const field of fields) {
    const value = view[field.name] ?? "";
    if (field.value !== value || field.selectedIndex < 0) field.value = value;
  }
  const unknown = fields.filter((field) => field.selectedIndex < 0);
  for (const field of unknown) field.value = "";
  return unknown.map((field) => field.name);
}

function chosenFilters() {
  return Object.fromEntries(new FormData(filters));
}

// The cases that are left, each with the run that its name opens, and the runs that have any of them.
function select(chosen) {
  const runs = [...data.keys.keys()].filter((run) => ["", data.keys[run]].includes(chosen.run));
  const words = chosen.search.toLowerCase().split(/\s+/).filter(Boolean);
  const hasVerdict = VERDICT_TESTS[chosen.verdict] ?? ((one) => [one.verdict, one.standing].includes(chosen.verdict));
  const facets = Object.entries(FACETS).filter(([name]) => chosen[name]);
  const shown = [];
  for (const item of cases.values()) {
    if (!facets.every(([name, read]) => read(item).includes(chosen[name]))) continue;
    const matches = (result) => result && hasVerdict(result, item) && hasWords(item, result, words);
    const matching = runs.filter((run) => matches(item.results[run]));
    if (matching.length) shown.push({ item, opens: mostTelling(item, matching) });
  }
  return { shown, runs: runs.filter((run) => shown.some(({ item }) => item.results[run])) };
}

function hasWords(item, result, words) {
  if (!words.length) return true;
  const texts = [item.id, item.purpose, item.conversion, ...item.codes];
  texts.push(result.message, result.cause, result.known, result.tensors);
  const text = texts.join("\n").toLowerCase();
  return words.every((word) => text.includes(word));
}

function mostTelling(item, runs) {
  const tests = [
    (result) => result.verdict === "wrong",
    (result) => result.failed,
    (result) => result.verdict !== "unsupported",
    () => true,
  ];
  return tests.flatMap((test) => runs.filter((run) => item.results[run] && test(item.results[run])))[0];
}
