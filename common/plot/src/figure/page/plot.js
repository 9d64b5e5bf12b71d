// Rasterises the points into a bitmap. A frame of a million takes tens of milliseconds, and needs no GPU.
const canvas = getElement("plot");
const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });
// A pixel is opaque RGBA, read as a little-endian signed integer.
const parseColour = (hex) => [1, 3, 5].reduce((pixel, at, channel) => pixel | (parseInt(hex.slice(at, at + 2), 16) << (8 * channel)), 255 << 24);
const BACKGROUND_PIXEL = parseColour("#ffffff");
const DIMMED_PIXEL = parseColour("#d9dde3");
const Y_SIGN = manifest.isSpatial ? 1 : -1;

// `zoom` is 1 when all points fit.
const view = { x: 0, y: 0, zoom: 1 };
let bitmap;

function resetView() {
  const [low, high] = manifest.bounds;
  Object.assign(view, { x: (low[0] + high[0]) / 2, y: (low[1] + high[1]) / 2, zoom: 1 });
}

// Canvas pixels for each unit of the coordinates.
function computeScale() {
  const [low, high] = manifest.bounds;
  const scale = Math.min(canvas.width / (high[0] - low[0]), canvas.height / (high[1] - low[1]));
  return 0.94 * view.zoom * (Number.isFinite(scale) ? scale : 1);
}

function mapToPixels([x, y]) {
  const scale = computeScale();
  return [canvas.width / 2 + (x - view.x) * scale, canvas.height / 2 + (y - view.y) * scale * Y_SIGN];
}

function mapToCoordinates([x, y]) {
  const scale = computeScale();
  return [view.x + (x - canvas.width / 2) / scale, view.y + ((y - canvas.height / 2) / scale) * Y_SIGN];
}

// Points cover a fixed fraction of the canvas, which bounds the time of a frame at any zoom.
function chooseRadius(sizeFactor) {
  const sampleCount = Math.min(pointCount, 20000);
  const [[x0, y0], [x1, y1]] = [[0, 0], [canvas.width, canvas.height]].map(mapToCoordinates);
  let visibleCount = 1;
  for (let point = 0; point < sampleCount; point++) {
    visibleCount += pointXs[point] > x0 && pointXs[point] < x1 && pointYs[point] > y0 !== pointYs[point] > y1;
  }
  const spacing = Math.sqrt((canvas.width * canvas.height * sampleCount) / (visibleCount * pointCount));
  return sizeFactor * Math.min(0.36 * spacing, 4.6 * devicePixelRatio);
}

// Paints the points into `bitmap`. A dimmed point covers only the background.
function rasterisePoints(pointPixels, sizeFactor) {
  const { width, height } = canvas;
  if (bitmap?.width !== width || bitmap.height !== height) bitmap = context.createImageData(width, height);
  const pixels = new Int32Array(bitmap.data.buffer).fill(BACKGROUND_PIXEL);
  const radius = chooseRadius(sizeFactor), extent = Math.floor(radius), offsets = [];
  for (let dy = -extent; dy <= extent; dy++) {
    for (let dx = -extent; dx <= extent; dx++) if (dx * dx + dy * dy <= radius * radius) offsets.push(dy * width + dx);
  }
  const kernel = Int32Array.from(offsets);
  const scaleX = computeScale(), scaleY = scaleX * Y_SIGN, [left, top] = mapToPixels([0, 0]);
  const maxX = width - extent, maxY = height - extent;
  for (let point = 0; point < pointCount; point++) {
    const x = left + pointXs[point] * scaleX, y = top + pointYs[point] * scaleY;
    if (!(x >= extent && x < maxX && y >= extent && y < maxY)) continue;
    const centre = (y | 0) * width + (x | 0), pixel = pointPixels[point];
    for (let tap = 0; tap < kernel.length; tap++) {
      if (pixel !== DIMMED_PIXEL || pixels[centre + kernel[tap]] === BACKGROUND_PIXEL) pixels[centre + kernel[tap]] = pixel;
    }
  }
}

// Shows `bitmap`, with each label `[text, position]` that overlaps no earlier one, and the outline of `polygon`.
function presentFrame(labels, polygon) {
  context.putImageData(bitmap, 0, 0);
  const size = 15 * devicePixelRatio, boxes = [];
  Object.assign(context, { font: `600 ${size}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });
  Object.assign(context, { lineJoin: "round", lineWidth: size / 4, strokeStyle: "white", fillStyle: "#1f2430" });
  for (const [text, position] of labels) {
    const [x, y] = mapToPixels(position), { width } = context.measureText(text);
    if (boxes.some((box) => Math.abs(box.y - y) < size && Math.abs(box.x - x) < (box.width + width) / 2)) continue;
    boxes.push({ x, y, width });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }
  Object.assign(context, { lineWidth: 1.5 * devicePixelRatio, strokeStyle: "#de5e2c" });
  context.beginPath();
  for (const vertex of polygon) context.lineTo(...mapToPixels(vertex));
  context.closePath();
  context.stroke();
}

// Returns the point of `mask` that is nearest to `pixel`, or -1 if none is within 8 CSS pixels.
function findNearestPoint(pixel, mask) {
  const [x, y] = mapToCoordinates(pixel);
  let nearest = -1, minDistance = ((8 * devicePixelRatio) / computeScale()) ** 2;
  for (let point = 0; point < pointCount; point++) {
    const distance = (pointXs[point] - x) ** 2 + (pointYs[point] - y) ** 2;
    if (distance < minDistance && mask[point]) [nearest, minDistance] = [point, distance];
  }
  return nearest;
}

