// One case's details.

const dialog = byId("detail");
// Many runs with one of these verdicts are folded away, or they would push the diagnosis off a phone.
const FOLDED = { pass: "passed", unsupported: "declined" };
const MOST_UNFOLDED = 3;

function showDetail(item, run) {
  const result = item.results[run];
  const rerun = result.rerun.join(item.id);
  const unchecked = result.standing === NOT_CHECKED ? ". This input was not checked, so it is outside the totals." : "";
  const facts = [
    ["Model", item.conversion],
    ["Verdict", `${result.verdict}: ${data.meanings[result.verdict]}${unchecked}`],
    ["Diagnosis", result.message && element("pre", {}, result.message)],
    ["Likely cause", !result.message.includes(result.cause) && result.cause],
    ["Known failure", result.known],
    ["Must refuse", item.codes.join(" or ")],
    ["Rerun", rerun && copyable(rerun)],
    ["Statements", result.statements && element("pre", {}, result.statements)],
  ].filter(([, value]) => value);
  byId("detail-title").textContent = item.id;
  byId("detail-body").replaceChildren(
    element("p", {}, item.purpose),
    element("p", { class: "quiet" }, [item.operation, item.grade, ...item.features].join(" · ")),
    element("div", { class: "choices", role: "group", "aria-label": "Implementation" }, choices(item, run)),
    element("dl", {}, facts.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    element("div", { class: "panels" }, result.pictures.map((index) => drawPicture(data.pool[index]))),
  );
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[aria-pressed=true]").focus();
  dialog.querySelectorAll(".grid, .scroll").forEach(scrollToFirstMark);
}

function scrollToFirstMark(picture) {
  const mark = picture.querySelector(".marked, .partly");
  const past = mark ? mark.getBoundingClientRect().right - picture.getBoundingClientRect().right : 0;
  if (past > 0) picture.scrollLeft = past + mark.offsetWidth;
}

function choices(item, chosen) {
  const button = (run) => verdictButton(item, run, { "aria-pressed": run === chosen }, `${data.runs[run]}: `);
  const runs = [...data.runs.keys()].filter((run) => item.results[run]);
  const folds = Object.keys(FOLDED)
    .map((verdict) => runs.filter((run) => run !== chosen && item.results[run].verdict === verdict))
    .filter((alike) => alike.length > MOST_UNFOLDED);
  const fold = (alike) =>
    element(
      "details",
      {},
      element("summary", { class: "quiet" }, `${alike.length} others ${FOLDED[item.results[alike[0]].verdict]} it`),
      element("div", { class: "choices" }, alike.map(button)),
    );
  return [runs.filter((run) => !folds.flat().includes(run)).map(button), folds.map(fold)];
}

function copyable(command) {
  const text = element("pre", {}, command);
  const button = element("button", { class: "plain-button", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(text);
      button.textContent = "Selected: copy it";
    }
  });
  return element("div", { class: "command" }, text, button);
}
