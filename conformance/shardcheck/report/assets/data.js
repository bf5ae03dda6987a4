"use strict";
// The reports' data. Its text reaches the page only as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const NOT_CHECKED = "not checked";
const cases = new Map(
  data.cases.map((item) => [item.id, { models: [], forms: [], ...item, results: item.results.map(unpack) }]),
);

function unpack(indices) {
  if (!indices) return null;
  const fields = indices.map((index) => data.pool[index]);
  const [[verdict, standing], message, cause, known, rerun, statements, pictures, tensors] = fields;
  const failed = data.failures.includes(standing);
  return { verdict, standing, failed, message, cause, known, rerun, statements, pictures, tensors };
}

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

function classOf(standing) {
  return standing.replace(" ", "-");
}

function verdictButton(item, run, attributes = {}, prefix = "") {
  const { verdict, standing } = item.results[run];
  const target = { class: `chip ${classOf(standing)}`, "data-case": item.id, "data-run": run };
  const label = standing === verdict ? verdict : `${standing} (${verdict})`;
  return element("button", { ...target, ...attributes }, prefix + label);
}
