"use strict";
const all = (root, selector) => [...root.querySelectorAll(selector)];

function sortable(table, rows) {
  const headings = all(table, "th");
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const flipped = { ascending: "descending", descending: "ascending" }[heading.ariaSort];
    const order = flipped ?? heading.dataset.first ?? "ascending";
    for (const other of headings) other.ariaSort = other === heading ? order : null;
    const sign = order === "ascending" ? 1 : -1;
    table.tBodies[0].append(...[...rows].sort((first, second) => {
      const [a, b] = [first, second].map(row => row.cells[column]);
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x === undefined) return sign * a.textContent.localeCompare(b.textContent);
      return (x === "") - (y === "") || sign * (x - y); // an undefined score is always last
    }));
  }));
}

function filterable(section, rows) {
  const box = section.querySelector("input[type=search]");
  const filter = () => {
    const words = box.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = `${row.cells[1].textContent} ${row.dataset.run.slice(-8)}`.toLowerCase();
      row.hidden = !words.every(word => text.includes(word));
    }
    for (const point of all(section, "g[data-rank]")) {
      point.toggleAttribute("hidden", rows[point.dataset.rank - 1].hidden);
    }
    const shown = rows.filter(row => !row.hidden).length;
    section.querySelector("output").textContent = `Showing ${shown} of ${rows.length}.`;
  };
  box.addEventListener("input", filter);
  filter();
}

function pickable(section, rows) {
  const tests = JSON.parse(section.querySelector("script").textContent);
  const panel = section.querySelector("aside");
  const fill = (selector, texts) => all(panel, selector).forEach((slot, n) => {
    slot.textContent = texts[n] || "none";
  });
  let picked = [];

  function show(ranks) {
    picked = ranks;
    for (const element of all(section, "[data-rank]")) {
      element.classList.toggle("picked", picked.includes(+element.dataset.rank));
    }
    rows.forEach((row, n) => { row.querySelector("input").checked = picked.includes(n + 1); });
    panel.hidden = picked.length < 2;
    if (panel.hidden) return;
    const pair = [...picked].sort((a, b) => a - b), test = tests[pair.join(" ")];
    const names = pair.map(rank => `#${rank} ${rows[rank - 1].querySelector("b").textContent}`);
    fill(".pair", [names.join(" minus ")]);
    fill(".tested b", test ?? []);
    fill(".untested code + code", pair.map(rank => rows[rank - 1].dataset.run));
    panel.querySelector(".tested").hidden = !test;
    panel.querySelector(".untested").hidden = Boolean(test);
  }

  section.addEventListener("click", ({ target }) => {
    if (target.matches("aside button")) show([]);
    if (!target.matches("td input, g[data-rank] *")) return;
    const rank = +target.closest("[data-rank]").dataset.rank;
    show(picked.includes(rank) ? picked.filter(r => r !== rank) : [...picked.slice(-1), rank]);
  });
}

const sections = all(document, "section"), links = all(document, "nav a");
for (const section of sections) {
  const table = section.querySelector(".ranking"), rows = [...table.tBodies[0].rows];
  for (const control of all(section, ".scripted")) control.hidden = false;
  sortable(table, rows);
  filterable(section, rows);
  pickable(section, rows);
}

function showOneBoard() {
  const size = section => all(section, ".ranking tr").length;
  const largest = sections.reduce((a, b) => (size(b) > size(a) ? b : a));
  const current = sections.find(section => `#${section.id}` === location.hash) ?? largest;
  sections.forEach((section, n) => {
    section.hidden = section !== current;
    links[n].ariaCurrent = section === current;
  });
}
addEventListener("hashchange", showOneBoard);
showOneBoard();
