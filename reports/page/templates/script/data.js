// Unpacks the data that reports/page/ packed, and has the queries that every view shares.

const VERDICTS = ["accurate", "imprecise", "wrong", "nonfinite", "unsupported", "undecided", "crashed"];
const ROW_KEYS = ["measurements", "propertyRows", "findings", "timings"];
const detailsCache = new Map();
let report;

/** Returns the JSON value that the script `element` contains, gzipped and in Base64. */
async function unpackElement(element) {
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Sets `report`, with a reference from each row to its operation, and from each finding to its cause. */
async function loadIndex() {
  report = await unpackElement(document.getElementById("index"));
  report.releases.forEach((release, index) => (release.index = index));
  for (const operation of report.operations) {
    const isFamily = operation.name.includes(".") && operation.measurements.some((row) => row.kind !== "user");
    operation.family = isFamily ? operation.name.split(".")[0] : null;
    operation.findings = operation.causes.flatMap((cause) =>
      cause.findings.map((finding) => Object.assign(finding, { cause, kind: cause.kind, topic: cause.topic, subject: cause.subjects[0] })));
    const exampleSubjects = operation.measurements.filter((row) => row.isExample).map((row) => row.subject);
    for (const key of ROW_KEYS) {
      for (const row of operation[key]) Object.assign(row, { operation, isExample: exampleSubjects.includes(row.subject) });
    }
  }
  for (const key of ROW_KEYS) report[key] = report.operations.flatMap((operation) => operation[key]);
  for (const timing of report.timings) timing.run = report.benchmarkRuns[timing.run];
  for (const finding of report.findings) finding.failures = finding.failures.map(decodeFailure);
}

const decodeFailure = ([range, inputRange, verdict, score, input, expected, actual, absoluteError, relativeError]) =>
  ({ range, inputRange, verdict, score, input, expected, actual, absoluteError, relativeError });

const findOperation = (name) => report.operations.find((operation) => operation.name === name);

/** Returns the plot data and the full findings of `operation`, which are unpacked on first use. */
async function loadDetails(operation) {
  if (!detailsCache.has(operation)) {
    const details = await unpackElement(document.querySelectorAll("script.details")[report.operations.indexOf(operation)]);
    for (const series of details.series) {
      series.operation = operation;
      series.regimes = series.regimes.map(([constantsIndex, severity, ratios, verdicts, ranges]) => {
        const [name, origin, pointCount, reason, namesIndex] = details.interned[constantsIndex];
        return { name, origin, pointCount, reason, verdict: VERDICTS[severity], bandNames: details.interned[namesIndex], ratios, verdicts, ranges };
      });
      for (const curve of series.curves ?? []) curve.x ??= details.inputs[series.dtype];
      if (series.heatMap) series.heatMap.tiles = details.interned[series.heatMap.tiles];
    }
    for (const finding of details.findings) finding.overhead = details.interned[finding.overhead];
    detailsCache.set(operation, details);
  }
  return detailsCache.get(operation);
}

// A plot's numbers are characters, on the scales of reports/page/plots.py.
const decodeLevel = (characters, index) => characters.charCodeAt(index) - report.scales.firstCharacter;
const decodeVerdict = (characters, index) => VERDICTS[decodeLevel(characters, index)];
const decodeOctaves = (characters, index) => decodeLevel(characters, index) / 2 + report.scales.lowestOctave;

const getDistinct = (values) => [...new Set(values)];

/** Returns the arrays of `items` whose `getKeys(item)` are equal, in order of first appearance. */
const groupItems = (items, getKeys) => [...Map.groupBy(items, (item) => getKeys(item).join("\0")).values()];

const getLibrary = (row) => report.releases[row.releases[0]].library;
const getReleases = (rows) => getDistinct(rows.flatMap((row) => row.releases)).sort((a, b) => a - b).map((index) => report.releases[index]);
const getLibraries = (rows) => getDistinct(getReleases(rows).map((release) => release.library));
const getOrders = (rows) => getDistinct(rows.map((row) => row.order)).sort();
const getModes = (rows) => getDistinct(rows.map((row) => row.mode)).sort((a, b) => a.length - b.length || b.localeCompare(a));
const getKinds = (rows) => Object.keys(KIND_LABELS).filter((kind) => rows.some((row) => row.kind === kind));

function getDtypes(rows) {
  const present = getDistinct(rows.map((row) => row.dtype));
  return getDistinct([...report.dtypes.filter((dtype) => present.includes(dtype)), ...present]);
}

/** Returns whether the rows `a` and `b` have the same subject, order, dtype and mode. */
const isSameMeasurement = (a, b) => a.subject === b.subject && a.order === b.order && a.dtype === b.dtype && a.mode === b.mode;

/** Returns the most severe of `verdicts`, or null if none is set. "not tested" is the least severe. */
const getWorstVerdict = (verdicts) =>
  verdicts.reduce((worst, verdict) => (verdict && (!worst || VERDICTS.indexOf(verdict) > VERDICTS.indexOf(worst)) ? verdict : worst), null);

/** Returns the worst verdict of `rows` in the input range at index `range`, the worst on everyday inputs and the worst gap. */
function summarizeRows(rows, range = scope.range) {
  const worst = getWorstVerdict(rows.map((row) => row.verdicts[range]));
  const gap = getWorstVerdict(rows.map((row) => row.gaps[range])) ?? (worst ? null : "not tested");
  return { worst, everyday: getWorstVerdict(rows.map((row) => row.everyday)), gap };
}
