// Sorting by a click on a heading. All text is set as text, so no name of the user's is ever read as HTML.
"use strict";

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Turn a table's headings into buttons, which call sort(column, sign).
function makeSortable(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    heading.replaceChildren(element("button", heading.textContent));
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      sort(heading.cellIndex, sign);
    });
  }
}

for (const table of document.querySelectorAll("table.sortable")) {
  makeSortable(table, (column, sign) => {
    // An empty cell has the rank 0, and goes last either way.
    const key = (row) => sign * row.cells[column].dataset.rank || Number.MAX_SAFE_INTEGER;
    table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => key(a) - key(b)));
  });
}

addEventListener("beforeprint", () => {
  for (const part of document.querySelectorAll("details")) part.open = true;
});
