// The lists of cases: what changed, and by family. On a narrow screen, or among many runs,
// a cell shows its `data-label`.

// Few enough cases are listed without being asked for.
const OPEN_UP_TO = 40;
const FIRST_CHANGES = 10;
// More runs than this do not fit as columns.
const MOST_COLUMNS = 8;

function headRow(titles) {
  return element("thead", {}, element("tr", {}, titles.map((title) => element("th", { scope: "col" }, title))));
}

function caseName(item, run) {
  const name = element("button", { class: "case", "data-case": item.id, "data-run": run }, item.id);
  return element("th", { scope: "row", title: item.purpose }, name);
}

function drawChanges(shown) {
  const changed = data.changes.flatMap((kind) => shown.filter(({ item }) => item.change === kind));
  const body = element("tbody", {}, changed.slice(0, FIRST_CHANGES).map(changeRow));
  byId("changes").replaceChildren(headRow(["Change", "Case", "Before", "After", "Message"]), body);
  byId("changes").hidden = !changed.length;
  byId("no-changes").hidden = changed.length > 0;
  const more = byId("more-changes");
  more.hidden = changed.length <= FIRST_CHANGES;
  more.textContent = `Show all ${changed.length} changes`;
  more.onclick = () => {
    body.append(...changed.slice(FIRST_CHANGES).map(changeRow));
    more.hidden = true;
    body.rows[FIRST_CHANGES].querySelector("button").focus();
  };
}

function changeRow({ item }) {
  const after = item.results[1];
  return element(
    "tr",
    {},
    element("td", {}, element("b", { class: `change ${item.change}` }, item.change)),
    caseName(item, after ? 1 : 0),
    ["before", "after"].map((label, run) =>
      element("td", { "data-label": label }, item.results[run] && verdictButton(item, run)),
    ),
    element("td", { class: "wide" }, after?.message.split("\n")[0].slice(0, 200)),
  );
}

function drawFamilies(shown, runs) {
  const families = new Map();
  for (const entry of shown) {
    const family = entry.item.id.split("/")[0];
    if (!families.has(family)) families.set(family, []);
    families.get(family).push(entry);
  }
  const open = shown.length <= OPEN_UP_TO || families.size === 1;
  byId("matrix").classList.toggle("crowded", runs.length > MOST_COLUMNS);
  byId("matrix").hidden = !shown.length;
  byId("matrix").replaceChildren(
    headRow(["Family", "Grade", ...runs.map((run) => data.runs[run])]),
    ...[...families].flatMap(([name, members]) => drawFamily(name, members, runs, open)),
  );
}

function drawFamily(name, members, runs, openAtFirst) {
  const toggle = element("button", { class: "family" }, name);
  const list = element("tbody", { class: "cases" });
  const setOpen = (open) => {
    toggle.setAttribute("aria-expanded", open);
    list.replaceChildren(...(open ? members.map((member) => caseRow(member, runs)) : []));
  };
  toggle.addEventListener("click", () => setOpen(!list.childElementCount));
  setOpen(openAtFirst);
  const grades = data.grades.filter((grade) => members.some(({ item }) => item.grade === grade));
  const rows = grades.map((grade, index) => {
    const graded = members.filter(({ item }) => item.grade === grade);
    return element(
      "tr",
      {},
      index === 0 && element("th", { scope: "rowgroup", rowspan: grades.length }, toggle),
      element("td", { class: "quiet wide" }, grade),
      runs.map((run) => scoreCell(graded.map(({ item }) => item.results[run]).filter(Boolean), data.runs[run])),
    );
  });
  return [element("tbody", { class: "scores" }, rows), list];
}

function scoreCell(results, label) {
  if (!results.length) return element("td", { class: "quiet idle" }, "not run");
  const count = (standing) => results.filter((result) => result.standing === standing).length;
  if (count("unsupported") === results.length) return element("td", { class: "quiet idle" }, "declined");
  const present = data.standings.filter(count);
  const counted = results.length - count(NOT_CHECKED) - count("unsupported");
  const failed = results.filter((result) => result.failed).length;
  const parts = present
    .filter((standing) => standing !== NOT_CHECKED && standing !== "unsupported")
    .map((standing) => element("i", { class: standing, style: `flex-grow: ${count(standing)}` }));
  return element(
    "td",
    {
      title: present.map((standing) => `${count(standing)} ${standing}`).join(", "),
      "data-label": label,
    },
    counted && `${count("pass")}/${counted}`,
    failed && element("b", { class: "failed", "aria-label": `${failed} failed` }, ` ✕${failed}`),
    counted && element("div", { class: "bar" }, parts),
    count(NOT_CHECKED) && element("small", { class: "quiet" }, `${count(NOT_CHECKED)} ${NOT_CHECKED}`),
  );
}

function caseRow({ item, opens }, runs) {
  const cell = (run) => {
    const result = item.results[run];
    const idle = !result || (result.verdict === "unsupported" && run !== opens);
    // One tab stop a row: the details lead on to the other implementations.
    const button = result && verdictButton(item, run, { tabindex: -1 });
    return element("td", { "data-label": data.runs[run], class: idle ? "idle" : "" }, button);
  };
  return element("tr", {}, caseName(item, opens), element("td", { class: "quiet idle" }, item.grade), runs.map(cell));
}
