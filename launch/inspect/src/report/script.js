// Draws the figures that charts.cpp writes. Names are only ever copied as nodes, never as markup.
"use strict";

const WIDTH = 382, HEIGHT = 200, LEFT = 54, RIGHT = 370, TOP = 14, BOTTOM = 180;

function add(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const node = document.createElementNS(
    isSvg ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function numberText(value, digits = 6) {
  const size = Math.abs(value);
  if (size === 0 || (size >= 1e-4 && size < 1e6)) return String(+value.toPrecision(digits));
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

function placeText(value, end) {
  if (value === 0 || end < 1e4) return String(value);
  return end < 1e6 ? `${value / 1e3}k` : `${value / 1e6}M`;
}

/** Round numbers from `low` to `high`, at least `leastStep` apart. */
function ticks(low, high, leastStep = 0) {
  const rough = Math.max(high / 6 - low / 6, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: 8 }, (_, i) => (first + i) * step).filter((tick) => tick <= high);
}

function logTicks(low, high) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  if (to - from < 1) return ticks(low, high);
  if (to - from > 2.5) return ticks(from, to, 1).map((power) => 10 ** power);
  const powers = [0, 1, 2, 3].map((i) => 10 ** (Math.floor(from) + i));
  return powers.flatMap((p) => [p, 2 * p, 5 * p]).filter((tick) => tick >= low && tick <= high);
}

function range(values) {
  return values.reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [Infinity, -Infinity]);
}

function valueAxis(values, isLog) {
  let [low, high] = range(values.filter((value) => (isLog ? value > 0 : value !== undefined)));
  if (low > high) return { ticks: [], y: () => BOTTOM };
  const margin = low === high ? Math.abs(low) / 10 || 1 : 0;
  low = Math.max(low - margin, -Number.MAX_VALUE);
  high = Math.min(high + margin, Number.MAX_VALUE);
  // Halved, since the difference of two doubles can overflow.
  const scale = isLog ? Math.log10 : (value) => value / 2;
  const share = (value) => (scale(Math.max(value, low)) - scale(low)) / (scale(high) - scale(low));
  return {
    ticks: isLog ? logTicks(low, high) : ticks(low, high),
    y: (value) => +(BOTTOM - 4 - (share(value) || 0) * (BOTTOM - TOP - 8)).toFixed(1),
  };
}

function bucketOf(numbers) {
  const [at, value] = numbers;
  const [first, last, odd, mean, least, greatest] =
    numbers.length === 2 ? [at, at, 0, value, value, value] : numbers;
  return { first, last, odd, mean, least, greatest, middle: (first + last) / 2 };
}

/** The last point of the parent's curve before a branch leaves it, or of an earlier ancestor's. */
function originOf(trial, curves) {
  for (let depth = 0; trial.fork && depth < trials.length; depth++) {
    const [parent, place] = trial.fork;
    trial = trials[parent];
    const origin = curves.find((curve) => curve.trial === trial)?.buckets.findLast((b) => b.first <= place);
    if (origin) return origin;
  }
  return undefined;
}

function drawCurve(svg, { trial, best, buckets }, origin, x, y, isLog) {
  const group = add(svg, "g", { class: trial.style });
  const path = (name, parts) => parts.length && add(group, "path", { class: name, d: parts.join("") });
  const point = (bucket, key) => `${x(bucket.middle)},${y(bucket[key])}`;
  const through = (run, key) => run.map((bucket) => point(bucket, key)).join(" ");
  const runs = [[]];
  for (const bucket of buckets) {
    if (isLog ? bucket.greatest > 0 : bucket.mean !== undefined) runs.at(-1).push(bucket);
    else runs.push([]);
  }
  const wide = runs.filter((run) => run.some((bucket) => bucket.least < bucket.greatest));
  path("band", wide.map((run) => `M${through(run, "least")} ${through([...run].reverse(), "greatest")}z`));
  path("line", runs.filter((run) => run.length > 1).map((run) => `M${through(run, "mean")}`));
  if (origin?.mean !== undefined && runs[0].length) path("line fork", [`M${through([origin, buckets[0]], "mean")}`]);
  const dotted = runs.filter((run) => run.length === 1 || buckets.length <= 20).flat();
  path("dots", dotted.map((bucket) => `M${point(bucket, "mean")}h0`));
  const crosses = [];
  for (const { odd, middle } of buckets) {
    if (odd && x(middle) > (crosses.at(-1) ?? 0) + 7) crosses.push(x(middle));
  }
  path("odd", crosses.map((at) => `M${at - 3},${TOP - 9}l6,6m0,-6l-6,6`));
  const resumes = trial.resumes.filter((at) => x(at) >= LEFT && x(at) <= RIGHT);
  path("resume", resumes.map((at) => `M${x(at)},${TOP}V${BOTTOM}`));
  if (best && x(best[0]) <= RIGHT) {
    add(group, "text", { class: "best", x: x(best[0]), y: y(best[1]) + 5 }, "★");
  }
}

function addSwatch(parent, trial) {
  const svg = add(parent, "svg", { class: `swatch ${trial.style}`, "aria-hidden": true });
  add(svg, "path", { class: "line", d: "M0,5h26" });
  return svg;
}

function bucketText({ first, last, odd, mean, least, greatest }) {
  const parts = mean === undefined ? [] : [numberText(mean)];
  if (least < greatest) parts[0] += ` (${numberText(least)} to ${numberText(greatest)})`;
  if (odd) parts.push(first < last ? `${odd} NaN or infinite` : "NaN or infinite");
  return `${parts.join(", ")} at ${first < last ? `${first}–${last}` : first}`;
}

/** Lists each curve's bucket that is nearest to `place`. */
function showReadout(curves, place, { clientX, clientY }) {
  readout.replaceChildren();
  for (const { trial, buckets } of curves) {
    const distance = (bucket) => Math.abs(bucket.middle - place);
    const row = add(readout, "div");
    if (trials.length > 1) {
      addSwatch(row, trial);
      row.append(trial.name.cloneNode(true), ": ");
    }
    row.append(bucketText(buckets.reduce((a, b) => (distance(b) < distance(a) ? b : a))));
  }
  readout.hidden = false;
  const beside = (at, size, room) => Math.max(0, at + size + 32 < room ? at + 14 : at - size - 14);
  readout.style.left = `${beside(clientX, readout.offsetWidth, innerWidth)}px`;
  readout.style.top = `${beside(clientY, readout.offsetHeight, innerHeight)}px`;
}

function drawChart({ svg, allCurves, isLog }) {
  svg.replaceChildren();
  svg.onpointermove = null;
  const curves = allCurves.filter((curve) => curve.trial.isShown);
  if (!curves.length) return;
  const end = Math.max(1, ...curves.map((curve) => curve.buckets.at(-1).last));
  const x = (place) => +(LEFT + (place / end) * (RIGHT - LEFT)).toFixed(1);
  const axis = valueAxis(curves.flatMap((c) => c.buckets.flatMap((b) => [b.least, b.greatest])), isLog);
  for (const tick of axis.ticks) {
    const y = axis.y(tick);
    add(svg, "path", { class: "grid", d: `M${LEFT},${y}H${RIGHT}` });
    const text = numberText(tick, 11);
    const squeezed = text.length > 8 ? { textLength: LEFT - 6, lengthAdjust: "spacingAndGlyphs" } : {};
    add(svg, "text", { class: "value", x: LEFT - 6, y: y + 3, ...squeezed }, text);
  }
  for (const tick of ticks(0, end, 1)) {
    add(svg, "path", { class: "grid", d: `M${x(tick)},${BOTTOM}v4` });
    add(svg, "text", { x: x(tick), y: BOTTOM + 15 }, placeText(tick, end));
  }
  add(svg, "path", { class: "grid", d: `M${LEFT},${BOTTOM}H${RIGHT}` });
  // The best trial is drawn last, on top.
  for (const curve of [...curves].reverse()) drawCurve(svg, curve, originOf(curve.trial, curves), x, axis.y, isLog);

  const cursor = add(svg, "path", { class: "cursor" });
  svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    const at = Math.min(Math.max(((event.clientX - box.left) / box.width) * WIDTH, LEFT), RIGHT);
    cursor.setAttribute("d", `M${at},${TOP}V${BOTTOM}`);
    showReadout(curves, ((at - LEFT) / (RIGHT - LEFT)) * end, event);
  };
  svg.onpointerleave = () => {
    cursor.removeAttribute("d");
    readout.hidden = true;
  };
}

function makeToggle(button, owner, key, redraw) {
  button.setAttribute("aria-pressed", owner[key]);
  button.onclick = () => {
    owner[key] = !owner[key];
    button.setAttribute("aria-pressed", owner[key]);
    redraw();
  };
}

const readout = add(document.body, "div", { id: "readout", class: "card", hidden: "" });

const trials = [...document.querySelectorAll("#legend button")].map((button, i) => {
  const trial = {
    name: button.firstChild,
    style: `c${i % 8} d${Math.floor(i / 8)}`,
    resumes: JSON.parse(button.dataset.resumes),
    fork: JSON.parse(button.dataset.fork),
    isShown: true,
  };
  button.prepend(addSwatch(button, trial));
  makeToggle(button, trial, "isShown", () => charts.forEach(drawChart));
  return trial;
});

const charts = [...document.querySelectorAll(".chart")].map((figure) => {
  const label = `${figure.textContent} by ${document.querySelector("#legend").dataset.axis}`;
  const chart = {
    svg: add(figure, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }),
    allCurves: JSON.parse(figure.dataset.curves).map(([place, best, buckets]) => (
      { trial: trials[place], best, buckets: buckets.map(bucketOf) })),
    isLog: false,
  };
  const button = add(figure, "button", { type: "button", title: "Logarithmic scale" }, "log");
  makeToggle(button, chart, "isLog", () => drawChart(chart));
  drawChart(chart);
  return chart;
});
