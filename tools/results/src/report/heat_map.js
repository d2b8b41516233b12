// Shows every pair of the block that is clicked, from the codes that heat_map.rs describes.
"use strict";

// Smaller blocks are shown with their neighbours.
const LEAST_ZOOMED = 16;

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function attach(figure, names) {
  const { pairs } = figure.dataset, cells = JSON.parse(figure.dataset.cells);
  const step = Number(figure.dataset.step), ranks = names.length, width = pairs.length / ranks ** 2;
  const zoom = figure.nextElementSibling.nextElementSibling;

  function ranksOf(block) {
    const length = Math.max(step, LEAST_ZOOMED), first = Math.min(block * step, ranks - length);
    return Array.from({ length }, (_, at) => first + at);
  }

  function show(senders, receivers) {
    const table = document.createElement("table");
    table.className = "map numbers";
    const headings = table.insertRow();
    add(headings, "th");
    for (const to of receivers) add(add(headings, "th"), "div", names[to]);
    for (const from of senders) {
      const row = table.insertRow();
      add(add(row, "th"), "div", names[from]);
      for (const to of receivers) {
        const at = (from * ranks + to) * width;
        const [className, number] = cells[parseInt(pairs.slice(at, at + width), 36)];
        Object.assign(add(row, "td", number), { className, title: `${names[from]} → ${names[to]}` });
      }
    }
    zoom.lastElementChild.replaceChildren(table);
    zoom.hidden = false;
    zoom.scrollIntoView({ block: "nearest" });
  }

  figure.querySelector(".zooms").hidden = false;
  // The first row and column hold the names.
  figure.onclick = ({ target }) => {
    if (target.tagName === "TD") show(ranksOf(target.parentNode.rowIndex - 1), ranksOf(target.cellIndex - 1));
  };
}

for (const sweep of document.querySelectorAll(".sweep[data-names]")) {
  const names = JSON.parse(sweep.dataset.names);
  for (const figure of sweep.querySelectorAll("figure[data-pairs]")) attach(figure, names);
}
