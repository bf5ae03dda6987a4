// The address holds the whole view: the filters, the open case, and whose result it shows.

function readAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function addressOf(view) {
  return `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
}

function changeAddress(changes) {
  history.replaceState(history.state, "", addressOf({ ...readAddress(), ...changes }));
}

// A case gets a step in the history, so that Back closes it.
function enterCase(id, run) {
  if (!readAddress().case) history.pushState({ fromList: true }, "");
  changeAddress({ case: id, of: data.keys[run] });
}

function leaveCase() {
  // Someone who came by a link to the case has no list to go back to.
  if (history.state?.fromList) history.back();
  else changeAddress({ case: "", of: "" });
}
