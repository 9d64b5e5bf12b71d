// Polls the coordinator's /status endpoints and renders the result. Names are inserted as text nodes, never as HTML.

const POLL_INTERVAL_MILLISECONDS = 500;
const MAX_JOB_COUNT = 200;
const MAX_SQUARE_COUNT = 400;
const MIN_TASK_AGE_SECONDS = 10;
const COLOUR_RAMP = [[43, 79, 168], [31, 143, 184], [53, 185, 143], [180, 211, 72], [247, 183, 51], [255, 245, 220]];

const getElement = (id) => document.getElementById(id);
const isActive = (job) => job.state === "running" || job.state === "waiting";
const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const sumField = (items, key) => items.reduce((total, item) => total + item[key], 0);

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

// Replaces only the children that differ, so that focus and text selection persist across polls.
function updateChildren(id, ...children) {
  const nodes = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  const parent = getElement(id);
  nodes.forEach((node, index) => {
    const existing = parent.childNodes[index];
    if (!existing) parent.append(node);
    else if (!existing.isEqualNode(node)) existing.replaceWith(node);
  });
  [...parent.childNodes].slice(nodes.length).forEach((existing) => existing.remove());
}

function formatBytes(bytes) {
  const exponent = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** exponent).toFixed(exponent > 2 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][exponent]}`;
}

function createProgressBar(fraction) {
  const filled = createElement("div", "");
  filled.style.width = `${Math.min(100, 100 * fraction)}%`;
  return createElement("div", "bar", filled);
}

function describeActivity(job) {
  if (!isActive(job)) return job.failure ?? "";
  if (job.waiting_for) return `waiting for ${job.waiting_for}`;
  const age = job.task_age_seconds >= MIN_TASK_AGE_SECONDS ? ` (a task has run for ${job.task_age_seconds} s)` : "";
  return describeProgress(job) + age;
}

function describeProgress(job) {
  if (job.iteration !== null) {
    return `iteration ${job.iteration}${job.kld === null ? "" : `, KLD ${job.kld.toFixed(4)}`}`;
  }
  if (job.tiles > 0) {
    const completedTileCount = Math.floor((job.tiles * job.done) / job.total);
    return `${job.stage}: ${completedTileCount} of ${formatCount(job.tiles, "tile")}`;
  }
  return job.total > 1 ? `${job.stage}: ${job.done} of ${job.total} tasks` : job.stage;
}

function createJobRow(job, isSelected) {
  const submitted = new Date(1000 * job.submitted_unix_seconds);
  const time = submitted.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const row = createElement(
    "a",
    "row",
    createElement("span", "", createElement("b", "", job.kind), " ", job.title),
    createElement("span", job.state, job.state),
    createElement("span", "muted", describeActivity(job)),
    createElement("span", "muted", job.owner ? `${job.owner} · ${time}` : time),
  );
  if (isActive(job) && job.total > 1) row.append(createProgressBar(job.done / job.total));
  return Object.assign(row, { href: `#${job.id}`, ariaCurrent: isSelected ? "true" : null });
}

function createWorkerRow(worker) {
  const workload = [
    worker.tasks && formatCount(worker.tasks, "task"),
    worker.shares && formatCount(worker.shares, "embedding"),
    worker.is_stalled ? "stalled" : worker.is_slow && "slow",
  ];
  const activity = worker.draining ? "draining" : workload.filter(Boolean).join(", ") || "idle";
  return createElement(
    "div",
    "row",
    createElement("b", "", worker.name),
    createElement("span", activity === "idle" ? "cancelled" : "running", activity),
    createElement("span", "muted", `${formatCount(worker.threads, "thread")}, peak ${formatBytes(worker.peak_memory)}`),
    createElement("span", "muted", `${formatBytes(worker.reserved_memory)} of ${formatBytes(worker.memory)} reserved`),
    createProgressBar(worker.reserved_memory / worker.memory),
  );
}

function drawDensity({ side, density }) {
  const image = new ImageData(side, side);
  [...atob(density)].forEach((character, pixel) => {
    const level = character.charCodeAt(0);
    const position = (level / 256) * (COLOUR_RAMP.length - 1);
    const [lower, upper] = COLOUR_RAMP.slice(Math.floor(position));
    const colour = lower.map((component, channel) => component + (upper[channel] - component) * (position % 1));
    image.data.set([...colour, level > 0 ? 255 : 0], 4 * pixel);
  });
  Object.assign(getElement("density"), { width: side, height: side }).getContext("2d").putImageData(image, 0, 0);
}

// The 1-2-5 tick sequence: index 0 is 1, index 1 is 2, index 3 is 10, and index -1 is 0.5.
const getTickValue = (index) => Number(`${[1, 2, 5].at(index % 3)}e${Math.floor(index / 3)}`);

function findCeilingTickIndex(value) {
  let index = 3 * Math.floor(Math.log10(value));
  while (getTickValue(index) < value) index += 1;
  return index;
}

const buildArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index));

// The y axis is logarithmic, because the KLD drops by a large factor when early exaggeration ends.
function drawKldCurve(curve) {
  const points = curve.filter(([, kld]) => kld > 0);
  if (points.length === 0) return updateChildren("curve");
  const [klds, lastIteration] = [points.map(([, kld]) => kld), Math.max(points.at(-1)[0], 5)];
  const tickStep = getTickValue(findCeilingTickIndex(lastIteration / 5));
  const minTickIndex = findCeilingTickIndex(Math.min(...klds)) - 1;
  const maxTickIndex = findCeilingTickIndex(Math.max(...klds));
  const xTicks = buildArray(Math.ceil(lastIteration / tickStep) + 1, (index) => index * tickStep);
  const yTicks = buildArray(maxTickIndex - minTickIndex + 1, (index) => getTickValue(minTickIndex + index));
  const scaleX = (iteration) => 48 + (332 * iteration) / xTicks.at(-1);
  const scaleY = (kld) => 372 - (362 * Math.log(kld / yTicks[0])) / Math.log(yTicks.at(-1) / yTicks[0]);
  updateChildren(
    "curve",
    ...yTicks.map((kld) => createSvgElement("line", { x1: 48, x2: 380, y1: scaleY(kld), y2: scaleY(kld) })),
    ...yTicks.map((kld) => createSvgElement("text", { x: 40, y: scaleY(kld) + 4, "text-anchor": "end" }, kld)),
    ...xTicks.map((iteration) =>
      createSvgElement("text", { x: scaleX(iteration), y: 394, "text-anchor": "middle" }, iteration),
    ),
    createSvgElement("polyline", {
      points: points.map(([iteration, kld]) => `${scaleX(iteration)},${scaleY(kld)}`).join(" "),
    }),
  );
}

function showJob(job) {
  getElement("job").hidden = !job;
  if (!job) return;
  updateChildren("job-title", `${job.kind} ${job.title}`);
  updateChildren("job-id", `Job ${job.id}`);
  const outputs = job.outputs.map((output) => `${output.name} (${formatBytes(output.size)})`);
  const detail = describeActivity(job) || outputs.join(", ");
  updateChildren("job-activity", createElement("b", job.state, job.state), detail && `: ${detail}`);
  updateChildren("notices", ...job.notices.map((notice) => createElement("li", "", notice)));

  const squareCount = isActive(job) && job.total > 1 ? Math.min(job.total, MAX_SQUARE_COUNT) : 0;
  const createSquare = (index) => createElement("div", (index + 1) * job.total <= job.done * squareCount ? "done" : "");
  getElement("tasks").hidden = squareCount === 0;
  updateChildren("tasks", ...buildArray(squareCount, createSquare));

  getElement("plots").hidden = !job.map && job.curve.length === 0;
  drawDensity(job.map ?? { side: 1, density: "" });
  drawKldCurve(job.curve);
}

async function fetchJson(path) {
  // fetch rejects a URL with credentials, which the page's base URL may contain.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refreshPage() {
  const { jobs, workers } = await fetchJson("status");
  const sortedJobs = [...jobs.filter(isActive), ...jobs.filter((job) => !isActive(job)).reverse()];
  const selectedJob = jobs.find((job) => `#${job.id}` === location.hash) ?? sortedJobs[0];
  const capacity = `${formatCount(sumField(workers, "threads"), "thread")}, ${formatBytes(sumField(workers, "memory"))}`;
  const activeJobs = formatCount(jobs.filter(isActive).length, "job");
  updateChildren("totals", `${activeJobs} in progress · ${formatCount(workers.length, "worker")} with ${capacity}`);
  updateChildren("jobs", ...sortedJobs.slice(0, MAX_JOB_COUNT).map((job) => createJobRow(job, job === selectedJob)));
  updateChildren("workers", ...workers.map(createWorkerRow));
  getElement("no-jobs").hidden = jobs.length > 0;
  getElement("no-workers").hidden = workers.length > 0;
  showJob(selectedJob && (await fetchJson(`status/${selectedJob.id}`)));
}

async function pollStatus() {
  try {
    if (!document.hidden) await refreshPage();
    getElement("poll-error").hidden = true;
  } catch (error) {
    updateChildren("poll-error", `The coordinator is unreachable (${error.message}), so this page is out of date.`);
    getElement("poll-error").hidden = false;
  }
  setTimeout(pollStatus, POLL_INTERVAL_MILLISECONDS);
}

pollStatus();
