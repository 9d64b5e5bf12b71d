// The rows of the page, and their selection. Arrays are indexed by point: the rows in a fixed random order, so that
// no file or class is drawn over the others.
const getElement = (id) => document.getElementById(id);
const manifest = JSON.parse(getElement("manifest").textContent);
const pointCount = manifest.rowCount;

function decodeArray(id) {
  const element = getElement(id);
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new window[`${element.dataset.type}Array`](bytes.buffer);
}

// The inside-out Fisher-Yates shuffle, with a linear congruential generator.
function shuffleRows() {
  const rows = new Uint32Array(pointCount);
  for (let row = 0, state = 1; row < pointCount; row++) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    const other = Math.floor((state / 2 ** 32) * (row + 1));
    rows[row] = rows[other];
    rows[other] = row;
  }
  return rows;
}
const pointRows = shuffleRows();

function gatherPoints(values, stride = 1, offset = 0) {
  const gathered = new values.constructor(pointCount);
  for (let point = 0; point < pointCount; point++) gathered[point] = values[pointRows[point] * stride + offset];
  return gathered;
}

const [pointXs, pointYs] = ((positions) => [0, 1].map((axis) => gatherPoints(positions, 2, axis)))(decodeArray("positions"));

// A column is decoded when it is first used, so that a page of many markers opens quickly.
const columnCache = new Map();
function getColumn(id) {
  if (!columnCache.has(id)) columnCache.set(id, gatherPoints(decodeArray(id)));
  return columnCache.get(id);
}

// Returns a mask of the points of `candidateMask` that are inside `polygon`, by the even-odd rule. The edges are indexed
// by horizontal band, so that a point tests only a few.
function selectInPolygon(polygon, candidateMask) {
  const bandCount = 512;
  const minY = polygon.reduce((min, [, y]) => Math.min(min, y), Infinity);
  const maxY = polygon.reduce((max, [, y]) => Math.max(max, y), -Infinity);
  const getBand = (y) => Math.min(bandCount - 1, Math.floor(((y - minY) / (maxY - minY || 1)) * bandCount));
  const bands = Array.from({ length: bandCount }, () => []);
  polygon.forEach(([x0, y0], index) => {
    const [x1, y1] = polygon[(index + 1) % polygon.length];
    for (let band = getBand(Math.min(y0, y1)); band <= getBand(Math.max(y0, y1)); band++) bands[band].push(x0, y0, x1, y1);
  });
  const mask = new Uint8Array(pointCount);
  for (let point = 0; point < pointCount; point++) {
    const x = pointXs[point], y = pointYs[point];
    if (y < minY || y > maxY || !candidateMask[point]) continue;
    const edges = bands[getBand(y)];
    for (let index = 0; index < edges.length; index += 4) {
      const x0 = edges[index], y0 = edges[index + 1], x1 = edges[index + 2], y1 = edges[index + 3];
      if (y0 > y !== y1 > y && x < x0 + ((y - y0) / (y1 - y0)) * (x1 - x0)) mask[point] ^= 1;
    }
  }
  return mask;
}

// Each column that identifies a row, with a function from a point to its CSV field.
function listIdColumns() {
  const columns = manifest.idNames.map((name, index) => {
    const ids = getColumn(`ids-${index}`);
    return { name, formatField: (point) => ids[point] };
  });
  manifest.variables.forEach(({ name, exportFields }, index) => {
    const codes = exportFields && getColumn(`codes-${index}`);
    if (codes) columns.push({ name, formatField: (point) => exportFields[codes[point]] });
  });
  return columns;
}

// Returns the ids of the points of `mask` as CSV, in the order of their rows.
function formatSelection(mask) {
  const columns = listIdColumns();
  const rowPoints = new Int32Array(pointCount).fill(-1);
  for (let point = 0; point < pointCount; point++) if (mask[point]) rowPoints[pointRows[point]] = point;
  const lines = [columns.map((column) => column.name).join(",")];
  for (const point of rowPoints) if (point >= 0) lines.push(columns.map((column) => column.formatField(point)).join(","));
  return `${lines.join("\n")}\n`;
}

