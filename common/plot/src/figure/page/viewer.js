// The controls. Every name and label is set as text, never as HTML.
const MAX_LEGEND_CLASS_COUNT = 1000;
const formatCount = (count) => count.toLocaleString("en-GB");
const formatValue = (value) => String(Number(value.toPrecision(3)));
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

// `shownMask` has the points that pass the facet and the legend. Only those can be selected.
const shownMask = new Uint8Array(pointCount);
const pointPixels = new Int32Array(pointCount);
const state = { isolatedCodes: new Set(), selectionMask: null, polygon: [], drag: null, isStale: true, isScheduled: false };
const getVariable = () => manifest.variables[getElement("colour-by").selectedIndex];
const getCodes = () => getColumn(`codes-${getElement("colour-by").selectedIndex}`);

function drawFrame() {
  state.isScheduled = false;
  if (canvas.width === 0 || canvas.height === 0) return;
  if (state.isStale) rasterisePoints(pointPixels, 2 ** getElement("point-size").value);
  state.isStale = false;
  const { anchors = [], labels } = getVariable();
  presentFrame(getElement("show-labels").checked ? anchors.map(([code, position]) => [labels[code], position]) : [], state.polygon);
}

function requestFrame(isStale = true) {
  state.isStale ||= isStale;
  if (!state.isScheduled) requestAnimationFrame(drawFrame);
  state.isScheduled = true;
}

function updateColours() {
  const { isolatedCodes, selectionMask } = state, codes = getCodes();
  const palette = Int32Array.from(getVariable().colours, parseColour);
  const isCodeShown = palette.map((_, code) => isolatedCodes.size === 0 || isolatedCodes.has(code));
  const facetCode = Number(getElement("facet").value || -1);
  const facetCodes = facetCode < 0 ? null : getColumn(`codes-${manifest.facet}`);
  let selectedCount = 0;
  for (let point = 0; point < pointCount; point++) {
    const isShown = isCodeShown[codes[point]] && (!facetCodes || facetCodes[point] === facetCode);
    shownMask[point] = isShown;
    if (selectionMask) selectedCount += selectionMask[point];
    pointPixels[point] = isShown && (!selectionMask || selectionMask[point]) ? palette[codes[point]] : DIMMED_PIXEL;
  }
  getElement("selection-summary").textContent = selectionMask ? `${formatCount(selectedCount)} rows selected` : "No selection";
  getElement("export-selection").disabled = selectedCount === 0;
  getElement("clear-selection").disabled = !selectionMask;
  requestFrame();
}

function createClassButton({ labels, colours, rowCounts }, code) {
  const button = createElement("button", { title: labels[code], ariaPressed: "false" });
  const [swatch, count] = [createElement("i"), createElement("small", { textContent: formatCount(rowCounts[code]) })];
  swatch.style.background = colours[code];
  button.append(swatch, createElement("span", { textContent: labels[code] }), count);
  button.onclick = () => {
    if (!state.isolatedCodes.delete(code)) state.isolatedCodes.add(code);
    button.ariaPressed = state.isolatedCodes.has(code);
    updateColours();
  };
  return button;
}

// The codes that have rows, with the missing value last.
const listCodes = ({ rowCounts }) => [...rowCounts.keys()].slice(1).concat(0).filter((code) => rowCounts[code] > 0);

function showVariable() {
  const variable = getVariable(), legend = getElement("legend");
  state.isolatedCodes.clear();
  legend.replaceChildren();
  if (variable.labels) {
    const codes = listCodes(variable), hiddenCount = codes.length - MAX_LEGEND_CLASS_COUNT;
    legend.append(...codes.slice(0, MAX_LEGEND_CLASS_COUNT).map((code) => createClassButton(variable, code)));
    if (hiddenCount > 0) legend.append(createElement("small", { textContent: `and ${formatCount(hiddenCount)} more` }));
  } else if (variable.range) {
    const [bar, range] = ["colour-bar", "colour-range"].map((className) => createElement("div", { className }));
    bar.style.background = `linear-gradient(to right, ${variable.colours.slice(1)})`;
    const [low, high] = variable.range.map(formatValue);
    range.append(...[low, variable.unit, high].map((textContent) => createElement("span", { textContent })));
    legend.append(bar, range);
  }
  updateColours();
}

// A quantity is stored as one of 255 levels, and the outer two include the clipped values.
function describeValue({ name, labels, range, colours }, code) {
  if (labels || code === 0) return `${name}: ${labels?.[code] ?? "no value"}`;
  const fraction = (code - 1) / (colours.length - 2), relation = fraction === 0 ? "≤" : fraction === 1 ? "≥" : "≈";
  return range ? `${name} ${relation} ${formatValue(range[0] + fraction * (range[1] - range[0]))}` : "";
}

function showTooltip(point) {
  const tooltip = getElement("tooltip");
  tooltip.hidden = point < 0;
  if (tooltip.hidden) return;
  const ids = listIdColumns().map(({ name, formatField }) => `${name}: ${formatField(point)}`);
  const position = [pointXs, pointYs].map((values, axis) => `${manifest.axes[axis]}: ${Number(values[point].toPrecision(6))}`);
  tooltip.textContent = [describeValue(getVariable(), getCodes()[point]), ...ids, ...position].join("\n").trim();
}

function setSelection(polygon) {
  Object.assign(state, { polygon, selectionMask: polygon.length > 0 ? selectInPolygon(polygon, shownMask) : null });
  updateColours();
}

function exportSelection() {
  const href = URL.createObjectURL(new Blob([formatSelection(state.selectionMask)], { type: "text/csv" }));
  createElement("a", { href, download: "selection.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function getEventPixel({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return [((clientX - left) * canvas.width) / width, ((clientY - top) * canvas.height) / height];
}

// Moves the view so that `position` is at `pixel`.
function pinPosition(position, pixel) {
  const [x, y] = mapToCoordinates(pixel);
  view.x += position[0] - x;
  view.y += position[1] - y;
  requestFrame();
}

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const pixel = getEventPixel(event), position = mapToCoordinates(pixel);
  const distance = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
  view.zoom = Math.min(Math.max(view.zoom * 2 ** (-distance / 300), 0.5), 1e5);
  pinPosition(position, pixel);
}, { passive: false });

canvas.onpointerdown = (event) => {
  if (event.button !== 0) return;
  canvas.setPointerCapture(event.pointerId);
  state.drag = { isLasso: event.shiftKey || canvas.classList.contains("lasso"), start: mapToCoordinates(getEventPixel(event)) };
  if (state.drag.isLasso) state.polygon = [state.drag.start];
};

canvas.onpointermove = (event) => {
  const pixel = getEventPixel(event);
  showTooltip(state.drag ? -1 : findNearestPoint(pixel, shownMask));
  if (state.drag?.isLasso) {
    state.polygon.push(mapToCoordinates(pixel));
    requestFrame(false);
  } else if (state.drag) {
    pinPosition(state.drag.start, pixel);
  }
};

canvas.onpointerup = canvas.onpointercancel = () => {
  if (state.drag?.isLasso) setSelection(state.polygon.length > 2 ? state.polygon : []);
  state.drag = null;
};

canvas.onpointerleave = () => showTooltip(-1);
getElement("colour-by").onchange = showVariable;
getElement("facet").onchange = updateColours;
getElement("point-size").oninput = getElement("show-labels").onchange = () => requestFrame();
getElement("lasso").onclick = ({ target }) => (target.ariaPressed = canvas.classList.toggle("lasso"));
getElement("export-selection").onclick = exportSelection;
getElement("clear-selection").onclick = () => setSelection([]);
getElement("reset-view").onclick = () => {
  resetView();
  requestFrame();
};

document.title = getElement("heading").textContent = manifest.title;
getElement("summary").textContent = `${formatCount(manifest.totalRowCount)} rows, by ${manifest.axes.join(" and ")}`;
if (pointCount < manifest.totalRowCount) {
  Object.assign(getElement("sample-notice"), {
    hidden: false,
    textContent: `This page holds an evenly spaced sample of ${formatCount(pointCount)} rows. A selection exports only those; the legend counts all rows.`,
  });
}
getElement("colour-by").append(...manifest.variables.map(({ name }) => new Option(name)));
getElement("show-labels").checked = manifest.hasLabels;
if (manifest.facet !== null) {
  const facet = manifest.variables[manifest.facet];
  getElement("facet-control").hidden = false;
  getElement("facet-name").textContent = facet.name;
  getElement("facet").append(new Option("all", ""), ...listCodes(facet).map((code) => new Option(facet.labels[code], code)));
}
resetView();
showVariable();
new ResizeObserver(() => {
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((length) => Math.round(length * devicePixelRatio));
  requestFrame();
}).observe(canvas);
