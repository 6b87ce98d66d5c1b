// One operation within the scope: its findings, each function's error against input, drop-ins, speed and releases.

async function renderOperationView(name, parameters) {
  const operation = findOperation(name);
  if (!operation) return null;
  const details = await loadDetails(operation);
  const scoped = selectRows(details.series).map((series) => joinMeasurement(series, series.release)).filter((series) => !series.isExample);
  const libraries = getDistinct([...getLibraries(scoped), ...selectTimings(operation.timings).map(({ run }) => run.library)]);
  const libraryFilter = createFilter("Library", "library", libraries, parameters);
  const inLibrary = scoped.filter((series) => libraryFilter.acceptsValue(series.release.library));
  const canHideTextbook = !isLogPartition(operation) && getKinds(inLibrary).includes("textbook") && getKinds(inLibrary).length > 1;
  const showsTextbook = canHideTextbook ? parameters.textbook === "show" : true;
  const isShown = (row) => (showsTextbook || row.kind !== "textbook") && libraryFilter.acceptsValue(row.release.library);
  const failures = listFailures(operation.findings).filter(isShown);
  const causes = groupByCause(failures.filter((failure) => !failure.excludedBy));
  const dropIns = inLibrary.filter((series) => series.kind === "stable");
  const propertyRows = selectRows(operation.propertyRows).filter(isShown);

  const sections = [
    (failures.length > 0 || inLibrary.length > 0) && renderSection("findings", "Findings",
      createElement("p.count", `${causes.length ? formatCount(causes.length, "finding") : inLibrary.length ? "No finding" : "Not measured"} for ${describeScope()}. `, renderExclusionCounts(failures)),
      renderFindingList(causes, 3)),
    inLibrary.length > 0 && renderAccuracySection(inLibrary.filter(isShown), details, parameters),
    dropIns.length > 0 && renderSection("drop-ins", "Use instead", renderDropInTable(dropIns)),
    renderSpeedSection(operation, libraryFilter, parameters),
    renderHistorySection(operation, libraryFilter),
    propertyRows.length > 0 && renderSection("properties", "Properties", renderPropertyGrid(propertyRows)),
    renderRegimeSection(operation),
  ].filter(Boolean);
  const renderSectionLink = (section) =>
    createElement("a", { href: updateUrl({ section: section.id }), onclick: () => section.scrollIntoView() }, section.firstChild.firstChild.textContent);
  return [
    renderOperationHeading(operation),
    renderFilterBar(
      libraryFilter.control,
      canHideTextbook && renderOptionGroup("Textbook formulas", "textbook", [["", "hide"], ["show", "show"]], showsTextbook ? "show" : ""),
      sections.length > 2 && enableArrowKeys(createElement("nav.contents", { "aria-label": "On this page" }, sections.map(renderSectionLink)))),
    !scoped.length && operation.measurements.length > 0 && renderEmptyScope("Its accuracy was", operation.measurements),
    sections,
  ];
}

function renderOperationHeading({ name, definition, family }) {
  const domains = Object.entries(definition?.arguments ?? {}).map(([argument, text]) => [createElement("var", argument), ` is ${text}`]);
  return createElement("header.heading",
    family && createElement("a.breadcrumb", { href: createUrl("family", family) }, `The ${family} family`),
    createElement("h1", renderCode(definition?.signature ?? name), definition && [" ", createElement("span.formula", `= ${definition.formula}`)]),
    createElement("p.meta", joinItems(domains, "; ")));
}

/** Returns a row of panels for each function in `allSeries`, with the interval query if they have curves. */
function renderAccuracySection(allSeries, details, parameters) {
  const sample = allSeries.find((series) => series.curves || series.heatMap) ?? allSeries[0];
  const [functions, orders] = [groupSeriesByFunction(allSeries), getOrders(allSeries)];
  const columnCount = orders.length === 3 ? 3 : 2;
  const plotType = selectValue(["", "regimes"], parameters.plot);
  const options = { width: getPlotWidth(columnCount), interval: parseInterval(parameters), plotType };
  const renderFunction = (entry) =>
    createElement("article.function",
      createElement("h3", renderCode(entry.subject), entry.kind !== "library" && entry.subject !== KIND_LABELS[entry.kind] && renderBadge(KIND_LABELS[entry.kind]), " ",
        createElement("span.meta", joinItems([describeFunction(entry), entry.aliases.length > 0 && `the same as ${entry.aliases.join(", ")}`]))),
      createElement("div.panels", { style: `--columns: ${orders.length > 1 ? columnCount : 1}` },
        orders.map((order) => renderPanel(entry.series.find((series) => series.order === order), details, { ...options, title: capitalizeText(ORDER_NAMES[order]) }))));
  return renderSection("accuracy", "Error against input",
    renderFilterBar(sample.heatMap && renderOptionGroup("Plot", "plot", [["", "heat map"], ["regimes", "by regime"]], plotType)),
    sample.curves && renderIntervalQuery(sample.operation, functions, orders, parameters),
    renderPlotLegend(sample, plotType),
    createElement("div.functions", { style: `--columns: ${orders.length > 1 ? 1 : 2}` }, functions.map(renderFunction)));
}

const describeFunction = ({ release, dtype, mode }) => `${scope.version ? release.name : formatRelease(release)} · ${dtype} · ${formatMode(mode)}`;

/** Returns the series of each subject, release, dtype and mode in `allSeries`. Subjects with identical results become aliases. */
function groupSeriesByFunction(allSeries) {
  const entries = groupItems(allSeries, (series) => [series.release.index, series.dtype, series.subject]).flatMap((group) =>
    (scope.mode ? [scope.mode] : getModes(group)).map((mode) => ({ ...group[0], mode, series: group.filter((series) => matchesMode(series, mode)) })));
  const serializeResults = ({ series }) => JSON.stringify(series.map((series) => [series.order, series.verdicts, series.gaps, series.sweeps, series.curves ?? series.heatMap ?? series.regimes.filter((regime) => regime.origin !== "property")]));
  const functions = groupItems(entries, (entry) => [entry.release.index, entry.kind, entry.dtype, entry.mode, serializeResults(entry)])
    .map((group) => group.sort((a, b) => Boolean(b.isCommon) - Boolean(a.isCommon)))
    .map(([first, ...others]) => ({ ...first, aliases: others.map((alias) => alias.subject) }));
  // A library that has the operation with derivatives comes before one that has only values.
  const getMaxOrder = ({ library }) =>
    Math.max(-1, ...allSeries.filter((series) => series.release.library === library && series.kind === "library" && series.verdicts.at(-1)).map((series) => series.order));
  const kinds = Object.keys(KIND_LABELS);
  return functions.sort((a, b) =>
    (b.kind === "user") - (a.kind === "user") || getMaxOrder(b.release) - getMaxOrder(a.release) || a.release.index - b.release.index ||
    kinds.indexOf(a.kind) - kinds.indexOf(b.kind) || Boolean(b.isCommon) - Boolean(a.isCommon));
}

function renderRegimeSection({ regimes }) {
  const items = Object.entries(regimes).map(([name, definition]) => renderDefinition(name, definition));
  return items.length > 0 && renderSection("regimes", "Regimes", createElement("p.note", "A regime is a named part of the domain. These were tried:"), createElement("dl.definitions", items));
}
