// Paints the maps that heat_map.rs describes.
"use strict";

const FAILED = -1, UNTESTED = Infinity;
// The ends of the key in page.css.
const USUAL = [198, 219, 239], SLOW = [66, 146, 198], FAULTY = "#cb181d";
// No more cells than this fit across a map and can still be seen and pointed at.
const ACROSS = 128, ZOOMED = 32;

function speedOf(code) {
  return code === ".." ? UNTESTED : code === "!!" ? FAILED : parseInt(code, 36) / 1000;
}

// Only the sweep's judgement makes a cell red.
function colour(speed, fault) {
  if (speed === UNTESTED) return "#fff";
  if (speed === FAILED) return "#111";
  if (fault) return FAULTY;
  const loss = Math.min(Math.max(2 * (1 - speed), 0), 1);
  return `rgb(${USUAL.map((usual, part) => Math.round(usual + loss * (SLOW[part] - usual)))})`;
}

function attach(canvas, names, faults) {
  const pairs = canvas.dataset.pairs, ranks = names.length;
  const speeds = Float32Array.from({ length: ranks * ranks }, (_, at) => speedOf(pairs.substr(2 * at, 2)));
  const marks = canvas.closest(".panels").dataset.marks;
  const faultAt = at => faults[marks[at]];
  const grade = at => speeds[at] === FAILED ? 0 : faultAt(at) ? 1 : 2;
  const isWorse = (at, other) => (grade(at) - grade(other) || speeds[at] - speeds[other]) < 0;
  const whole = { top: 0, left: 0, span: ranks };
  let view = whole, step;

  // A cell stands for the worst pair of its block, so that no fault is averaged away.
  function worst(row, column) {
    const top = view.top + row * step, left = view.left + column * step;
    let found = top * ranks + left;
    for (let from = top; from < Math.min(top + step, ranks); from++)
      for (let to = left; to < Math.min(left + step, ranks); to++)
        if (isWorse(from * ranks + to, found)) found = from * ranks + to;
    return found;
  }

  function paint() {
    step = Math.ceil(view.span / ACROSS);
    const cells = canvas.width = canvas.height = Math.ceil(view.span / step);
    const context = canvas.getContext("2d");
    for (let row = 0; row < cells; row++)
      for (let column = 0; column < cells; column++) {
        const at = worst(row, column);
        context.fillStyle = colour(speeds[at], faultAt(at));
        context.fillRect(column, row, 1, 1);
      }
  }

  function pointedAt(event) {
    const cell = (offset, length) => Math.min(Math.max(Math.floor(offset / length * canvas.width), 0), canvas.width - 1);
    return worst(cell(event.offsetY, canvas.clientHeight), cell(event.offsetX, canvas.clientWidth));
  }

  function describe(at) {
    const speed = speeds[at];
    const result = speed === UNTESTED ? "not tested" : speed === FAILED ? "failed"
      : `${(100 * speed).toFixed(1)}%${speed > 1.294 ? " or more" : ""} of the median's speed`;
    const fault = faultAt(at) && speed !== FAILED ? `${faultAt(at)}, ` : "";
    return `${names[Math.floor(at / ranks)]} → ${names[at % ranks]}: ${fault}${result}`;
  }

  const say = text => canvas.nextElementSibling.textContent = text;
  canvas.onmousemove = event => say(describe(pointedAt(event)));
  canvas.onclick = event => {
    const at = pointedAt(event), span = Math.min(ZOOMED, ranks);
    const around = rank => Math.min(Math.max(rank - ZOOMED / 2, 0), ranks - span);
    view = view === whole ? { top: around(Math.floor(at / ranks)), left: around(at % ranks), span } : whole;
    paint();
  };
  paint();
  say("worst: " + describe(speeds.reduce((found, _, at) => isWorse(at, found) ? at : found, 0)));
}

for (const sweep of document.querySelectorAll(".sweep")) {
  const names = JSON.parse(sweep.dataset.names), faults = JSON.parse(sweep.dataset.faults);
  sweep.querySelector(".zooms").hidden = names.length <= ZOOMED;
  if (names.length) for (const canvas of sweep.querySelectorAll("canvas")) attach(canvas, names, faults);
}
