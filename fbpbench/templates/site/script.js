"use strict";
// The view lives in the address, as #board?sort=mae&order=ascending&filter=clip&pick=RUN&pick=RUN.
// Every control changes the address, and `draw` alone changes the page.
const all = (root, selector) => [...root.querySelectorAll(selector)];
const boards = all(document, "section").map(section => ({
  section,
  headings: all(section, ".ranking th"),
  rows: all(section, ".ranking tbody tr"),
  panel: section.querySelector("aside"),
  data: JSON.parse(section.querySelector("script").textContent),
}));

function view() {
  const [id, query] = location.hash.slice(1).split("?");
  const largest = boards.reduce((a, b) => (b.rows.length > a.rows.length ? b : a));
  const board = boards.find(({ section }) => section.id === id) ?? largest;
  return { board, query: new URLSearchParams(query) };
}

function go(changes, replace = false) {
  const { board, query } = view();
  for (const [key, values] of Object.entries(changes)) {
    query.delete(key);
    for (const value of [values].flat().filter(Boolean)) query.append(key, value);
  }
  const address = `#${board.section.id}?${query}`.replace(/\?$/, "");
  history[replace ? "replaceState" : "pushState"](null, "", address);
  draw();
}

// A rank changes when the page gains a row, so the address names a row by the end of its run's id.
function runKey({ rows }, row) {
  const end = row.dataset.run.slice(-8);
  return rows.some(other => other !== row && other.dataset.run.endsWith(end)) ? row.dataset.run : end;
}

function picked(board, query) {
  const rows = query.getAll("pick").map(key => board.rows.find(row => key && row.dataset.run.endsWith(key)));
  return [...new Set(rows.filter(Boolean))].slice(-2);
}

function sort({ headings, rows }, heading, order) {
  for (const other of headings) other.ariaSort = other === heading ? order : null;
  const sign = order === "ascending" ? 1 : -1, body = rows[0].parentNode;
  const value = ({ cells: { [heading.cellIndex]: cell } }) => cell.dataset.value ?? cell.textContent;
  const numeric = "value" in rows[0].cells[heading.cellIndex].dataset;
  const sorted = [...rows].sort((first, second) => {
    const [x, y] = [value(first), value(second)]; // an empty cell is always last
    return (x === "") - (y === "") || sign * (numeric ? x - y : x.localeCompare(y));
  });
  // Moving a row would take the keyboard's focus from it.
  if (sorted.some((row, n) => row !== body.rows[n])) body.append(...sorted);
}

function filter({ section, rows }, text) {
  const box = section.querySelector("input[type=search]"), words = text.toLowerCase().split(/\s+/);
  if (box.value !== text) box.value = text;
  for (const row of rows) {
    const own = [...all(row, "b, .recipe").map(part => part.textContent), row.dataset.run.slice(-8)];
    row.hidden = !words.every(word => own.join(" ").toLowerCase().includes(word));
  }
  for (const point of all(section, "g[data-rank]")) {
    point.toggleAttribute("hidden", rows[point.dataset.rank - 1].hidden);
  }
  const shown = rows.filter(row => !row.hidden).length;
  section.querySelector("output").textContent = `Showing ${shown} of ${rows.length}.`;
}

// An option that only one row has is listed only if the user chose it.
function differences(first, second) {
  const [a, b] = [new Map(first.settings), new Map(second.settings)];
  const chosen = key => !key.includes(".") || [...first.chosen, ...second.chosen].includes(key);
  return [...new Set([...a.keys(), ...b.keys()])]
    .filter(key => a.get(key) !== b.get(key) && (chosen(key) || (a.has(key) && b.has(key))))
    .sort((x, y) => x.includes(".") - y.includes("."))
    .map(key => `${key} ${a.get(key) || "none"} / ${b.get(key) || "none"}`);
}

function describe({ panel, data }, pair, heading) {
  const rank = row => +row.dataset.rank, score = row => row.cells[heading.cellIndex].dataset.value;
  const key = pair.map(rank).sort((a, b) => a - b).join(" ");
  const test = data.tests[heading.dataset.key][key], planned = data.planned[key];
  const [high, low] = [...pair].sort((a, b) => score(b) - score(a) || rank(a) - rank(b));
  const [first, second] = [high, low].map(row => `#${rank(row)} ${row.querySelector("b").textContent}`);
  const metric = heading.textContent;
  let lead = `${first} has a higher ${metric} than ${second}.`;
  if (heading.dataset.first === "ascending") lead += " Lower is better.";
  if (score(high) === score(low)) lead = `${first} has the same ${metric} as ${second}.`;
  if (!score(high) || !score(low)) lead = `${first} and ${second} cannot be compared in ${metric}.`;
  const differing = differences(...[high, low].map(row => data.rows[rank(row) - 1]));
  const fill = (selector, texts) => all(panel, selector).forEach((slot, n) => {
    slot.textContent = texts[n] || "none";
  });
  fill(".pair", [lead]);
  fill(".planned b", [planned]);
  fill(".tested b", test ?? []);
  fill(".untested code + code", [high, low].map(row => row.dataset.run));
  fill(".differs", [differing.length
    ? `What differs, #${rank(high)} / #${rank(low)}: ${differing.join("; ")}.`
    : "Their recorded settings are the same."]);
  // A planned pair has one verdict. The remark is kept only to say why there is no test.
  const shown = { planned, unplanned: !planned, tested: test, untested: !test, remark: !planned || !test?.[2] };
  for (const [name, applies] of Object.entries(shown)) panel.querySelector(`.${name}`).hidden = !applies;
}

function uncoverFocus() {
  const { panel } = view().board, focused = document.activeElement;
  document.documentElement.style.scrollPaddingBottom = `${panel.offsetHeight + 8}px`;
  if (panel.hidden || focused === document.body || panel.contains(focused)) return;
  if (focused.getBoundingClientRect().bottom > panel.getBoundingClientRect().top) {
    focused.scrollIntoView({ block: "nearest" });
  }
}

function draw() {
  const { board, query } = view(), { section, headings, rows, panel } = board;
  all(document, "nav a").forEach((link, n) => {
    boards[n].section.hidden = boards[n] !== board;
    link.ariaCurrent = boards[n] === board;
    if (boards[n] === board) link.parentNode.scrollLeft = link.offsetLeft;
  });
  const heading = headings.find(({ dataset }) => dataset.key === query.get("sort")) ?? headings[0];
  sort(board, heading, query.get("order") === "descending" ? "descending" : "ascending");
  filter(board, query.get("filter") ?? "");
  const pair = picked(board, query);
  for (const element of all(section, "[data-rank]")) {
    element.classList.toggle("picked", pair.includes(rows[element.dataset.rank - 1]));
  }
  for (const row of rows) row.querySelector("input").checked = pair.includes(row);
  panel.hidden = pair.length < 2;
  if (!panel.hidden) describe(board, pair, heading.dataset.first ? heading : headings[2]);
  uncoverFocus();
}

addEventListener("click", ({ target }) => {
  const { board, query } = view(), heading = target.closest(".ranking th"), pair = picked(board, query);
  if (heading) {
    const flipped = { ascending: "descending", descending: "ascending" }[heading.ariaSort];
    go({ sort: heading.dataset.key, order: flipped ?? heading.dataset.first ?? "ascending" });
  } else if (target.matches("aside button")) {
    go({ pick: [] });
    pair.at(-1).querySelector("input").focus({ preventScroll: true });
  } else if (target.matches("td input, g[data-rank] *")) {
    const row = board.rows[target.closest("[data-rank]").dataset.rank - 1];
    const rows = pair.includes(row) ? pair.filter(other => other !== row) : [...pair.slice(-1), row];
    go({ pick: rows.map(each => runKey(board, each)) });
  }
});
// Back undoes a whole filter, and not one letter of it.
addEventListener("input", ({ target }) => {
  if (target.type === "search") go({ filter: target.value }, view().query.has("filter"));
});
addEventListener("focusin", uncoverFocus);
addEventListener("resize", uncoverFocus);
addEventListener("hashchange", draw);
for (const control of all(document, ".scripted")) control.hidden = false;
draw();
