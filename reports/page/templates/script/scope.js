// The scope: the framework, dtype, highest order, input range, mode and release that the reader uses.

const SCOPE_KEYS = ["framework", "dtype", "order", "range", "mode", "version"];
const ORDER_LABELS = ["values only", "values and gradients", "up to Hessians", "up to third derivatives"];
const newestReleases = new Map();
let scope = null; // set for each route

/** Finds the newest releases in `report`. */
function prepareScope() {
  for (const row of [...report.measurements, ...report.propertyRows]) {
    const key = getHistoryKey(row);
    newestReleases.set(key, Math.max(newestReleases.get(key) ?? 0, ...row.releases));
  }
}

/** Returns a key for the rows that a newer release replaces. A run of a user's function replaces no other results. */
const getHistoryKey = (row) =>
  [getLibrary(row), ...(row.property ? ["properties"] : []), ...(row.kind === "user" ? [row.operation.name, row.subject] : [])].join("\0");

/** Returns the scope that the URL `parameters` describe. An empty framework, dtype or mode matches all. */
function parseScope(parameters) {
  const { framework = "", dtype = report.defaultScope.dtype, order, range, mode = "", version = "" } = parameters;
  const rangeNames = report.inputRanges.map(({ name }) => name);
  return {
    parameters: Object.fromEntries(SCOPE_KEYS.map((key) => [key, parameters[key]])),
    framework,
    dtype: dtype === "all" ? "" : dtype,
    order: /^[0-3]$/.test(order) ? Number(order) : report.defaultScope.order,
    range: rangeNames.includes(range) ? rangeNames.indexOf(range) : report.defaultScope.range,
    mode,
    version,
    namedRelease: report.releases.find((release) => release.name === version),
  };
}

const getWidestRange = () => report.inputRanges.length - 1;

/** Returns the key of the widest part of `selection` that excludes `row` in `release`, or null if none does. */
function findExcludingKey(row, release, selection = scope) {
  const { framework, version, namedRelease, dtype, mode, order } = selection;
  if (framework && release.framework !== framework) return "framework";
  const selectedIndex = namedRelease?.library === release.library ? namedRelease.index : newestReleases.get(getHistoryKey(row));
  if (version !== "all" && release.index !== selectedIndex) return "version";
  if (row.isExample) return null; // the user's own call determines its dtype, mode and order
  if (dtype && row.dtype !== dtype) return "dtype";
  if (!matchesMode(row, mode)) return "mode";
  return row.order > order ? "order" : null;
}

/** Returns whether `row` has `mode`. A value is measured in reverse mode only, and applies to forward mode too. */
const matchesMode = (row, mode) => !mode || row.mode === mode || (row.order === 0 && row.mode === mode.replace("forward", "reverse"));

/** Returns a copy of each of `rows` for each of its releases in the scope, with `overrides` applied to that. */
function selectRows(rows, overrides = {}) {
  const selection = { ...scope, ...overrides };
  return rows.flatMap((row) =>
    row.releases.flatMap((index) => {
      const release = report.releases[index];
      return findExcludingKey(row, release, selection) ? [] : { ...row, release, releases: [index] };
    }));
}

/** Returns the dtype, orders and inputs of the scope in words. */
function describeScope() {
  const parts = [scope.dtype || "any dtype", ORDER_LABELS[scope.order], scope.mode && formatMode(scope.mode), report.inputRanges[scope.range].phrase];
  return parts.filter(Boolean).join(", ");
}

/** Returns a menu for each of the scope's `keys`. A value that no result has is listed too, as it is in effect. */
function renderScopeBar(keys) {
  const rows = [...report.measurements, ...report.propertyRows, ...report.timings];
  const frameworks = getDistinct([...report.releases, ...report.benchmarkRuns].map((release) => release.framework));
  const maxOrder = Math.max(1, scope.order, ...getOrders(rows));
  const modes = getModes(rows);
  const olderReleases = groupItems(report.releases, (release) => [release.library]).filter((group) => group.length > 1);
  const menus = {
    framework: ["Framework", scope.framework, [["", "any"], ...frameworks.map((name) => [name, formatFramework(name)])]],
    dtype: ["Dtype", scope.dtype || "all", [...createOptions(getDtypes(rows)), ["all", "any"]]],
    order: ["Derivatives", `${scope.order}`, ORDER_LABELS.slice(0, maxOrder + 1).map((label, order) => [`${order}`, label])],
    range: ["Inputs", report.inputRanges[scope.range].name, report.inputRanges.map(({ name, label }) => [name, label])],
    mode: (modes.length > 1 || scope.mode) && ["Mode", scope.mode, [["", "any"], ...modes.map((mode) => [mode, formatMode(mode)])]],
    version: (olderReleases.length > 0 || scope.version) && ["Release", scope.version, [
      ["", "newest of each"], ["all", "all releases"], ...createOptions(olderReleases.flatMap((group) => group.toReversed()).map(({ name }) => name)),
    ]],
  };
  function renderMenu(key) {
    const [label, current, options] = menus[key];
    if (!options.some(([value]) => value === current)) options.push([current, `${current} (not measured)`]);
    return createElement("div",
      createElement("label", { for: `scope-${key}` }, label),
      createElement("select", { id: `scope-${key}`, "data-control": key, onchange: ({ target }) => changeScope({ [key]: target.value }) },
        options.map(([value, text]) => createElement("option", { value, selected: value === current }, text))));
  }
  return createElement("form.scope", { "aria-label": "What you use" },
    createElement("b", "What you use"),
    keys.filter((key) => menus[key]).map(renderMenu),
    keys.includes("range") && createElement("p", report.inputRanges[scope.range].definition));
}

/** Returns a button that applies the URL parameters in `changes` to the scope. */
const renderScopeButton = (label, changes) => createElement("button.link", { type: "button", onclick: () => changeScope(changes) }, label);

/** Returns a note that `subject` has no results in the scope, with a button for each setting that `rows` do have. */
function renderEmptyScope(subject, rows) {
  const frameworks = getDistinct(rows.flatMap((row) => (row.run ? row.run.framework : getReleases([row]).map((release) => release.framework))));
  const dtypes = getDtypes(rows);
  const buttons = [
    scope.framework && !frameworks.includes(scope.framework) && frameworks.map((framework) => renderScopeButton(formatFramework(framework), { framework })),
    scope.dtype && !dtypes.includes(scope.dtype) && dtypes.map((dtype) => renderScopeButton(dtype, { dtype })),
  ].flat().filter(Boolean);
  const setting = [scope.framework && formatFramework(scope.framework), scope.dtype, scope.mode && formatMode(scope.mode), scope.namedRelease?.name];
  const everything = { framework: "", dtype: "all", order: Math.max(scope.order, ...getOrders(rows)), mode: "", version: "all" };
  return createElement("p.empty", `${subject} not measured with this selection (${[...setting, ORDER_LABELS[scope.order]].filter(Boolean).join(", ")}). `,
    rows.length > 0 && ["Switch to ", joinItems([...buttons, renderScopeButton("all that was measured", everything)], ", "), "."]);
}
