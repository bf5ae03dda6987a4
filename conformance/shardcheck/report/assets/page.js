// Every action changes the address, and `showAddress` makes the page match it.

let listed;

function showAddress() {
  const view = readAddress();
  const unknown = setFilters(view);
  showCases(chosenFilters());
  const item = cases.get(view.case);
  if (item) {
    const run = data.keys.indexOf(view.of);
    if (view.of && !item.results[run]) unknown.push("of");
    showDetail(item, item.results[run] ? run : mostTelling(item, [...data.keys.keys()]));
  } else {
    if (view.case) unknown.push("case");
    dialog.close();
  }
  byId("unknown").hidden = !unknown.length;
  byId("unknown").textContent = `Not in these reports: ${unknown.map((name) => `${name}=${view[name]}`).join(", ")}.`;
  if (unknown.length) byId("unknown").scrollIntoView({ block: "center" });
}

// The list lies far down, so an address that filters it anew brings it into view.
function arrive() {
  const before = listed;
  showAddress();
  if (![before, "#"].includes(listed) && byId("unknown").hidden) byId("cases").scrollIntoView();
}

function showCases(chosen) {
  // Opening or closing a case leaves the list, its open families and the focus as they are.
  if (listed === addressOf(chosen)) return;
  listed = addressOf(chosen);
  const { shown, runs } = select(chosen);
  if (byId("changes")) drawChanges(shown);
  drawFamilies(shown, runs);
  byId("count").textContent =
    `${shown.length} of ${cases.size} cases. ` +
    (shown.length ? "Open a family for its cases, and a verdict for its details." : "Clear a filter to see more.");
}

function filterBy(chosen) {
  history.replaceState(null, "", addressOf(chosen));
  showAddress();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-case]");
  if (button) {
    enterCase(button.dataset.case, button.dataset.run);
    showAddress();
  }
  const link = event.target.closest("a");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    // An empty address would stand for the present one, filters and all.
    history.pushState(null, "", link.hash || "#");
    showAddress();
    byId("cases").scrollIntoView();
    byId("cases").focus({ preventScroll: true });
  }
});
dialog.addEventListener("close", () => !dialog.open && cases.has(readAddress().case) && leaveCase());
filters.addEventListener("input", () => filterBy(chosenFilters()));
filters.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => filterBy({}));
addEventListener("popstate", arrive);
addEventListener("pageshow", showAddress);
fillFilters();
arrive();
