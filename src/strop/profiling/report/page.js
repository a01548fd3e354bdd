"use strict";

function sortBy(heading) {
  const table = heading.closest("table");
  const numeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  const cell = (row) => row.cells[heading.cellIndex];
  const compare = numeric
    ? (a, b) => cell(a).dataset.value - cell(b).dataset.value
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, undefined, { numeric: true });
  const rows = [...table.tBodies[0].rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
  table.tBodies[0].append(...rows);
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));

// A row shows its whole list of layers once it is clicked.
for (const row of document.querySelectorAll("tbody tr")) {
  row.addEventListener("click", () => getSelection().isCollapsed && row.classList.toggle("open"));
}

// A step's row and its marks light up together, and a mark leads to the row.
for (const row of document.querySelectorAll("#steps tbody tr")) {
  const marks = document.querySelectorAll(`[data-step="${row.cells[0].textContent}"]`);
  const light = () => {
    for (const element of document.querySelectorAll(".lit")) element.classList.remove("lit");
    for (const element of [row, ...marks]) element.classList.add("lit");
  };
  for (const element of [row, ...marks]) element.addEventListener("mousemove", light);
  for (const mark of marks) {
    mark.addEventListener("click", () => {
      row.classList.add("open");
      row.scrollIntoView({ block: "center" });
    });
  }
}
