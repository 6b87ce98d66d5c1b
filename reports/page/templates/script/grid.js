// A grid of verdicts: a row for each operation, function, family or property, and a column for each release.

const ORDER_SYMBOLS = ["f", "f′", "f″", "f‴"];

/** Returns the mark definition of each of `orders`. */
const createOrderMarks = (orders) =>
  orders.map((order) => ({ label: ORDER_SYMBOLS[order], name: ORDER_NAMES[order], includesRow: (row) => row.order === order }));

/**
 * Returns the grid of `gridRows`, each with a `name`, a `header`, its selected `measurements`, `createHref(release)`
 * and optionally `renderNote(measurements)`. A cell has one mark for each of `marks`.
 */
function renderVerdictGrid(corner, gridRows, marks) {
  const measurements = gridRows.flatMap((row) => row.measurements);
  const releases = getReleases(measurements);
  marks ??= createOrderMarks(getOrders(measurements));

  function renderCell(gridRow, release) {
    const rows = gridRow.measurements.filter((row) => row.release === release);
    if (!rows.length) return createElement("td", createElement("span.marks", { title: "not tested" }, renderMark(summarizeRows([]))));
    const hasSeveralSubjects = rows.some((row) => row.subject !== rows[0].subject);
    const results = marks.map(({ name, includesRow }) => {
      const included = rows.filter(includesRow);
      const summary = summarizeFunctions(included, rows);
      const failing = hasSeveralSubjects && isFailure(summary.worst) ? included.filter((row) => row.verdicts[scope.range] === summary.worst) : [];
      const subjects = getDistinct(failing.map((row) => row.subject)).join(", ");
      return { summary, text: `${name}: ${describeSummary(summary).description}${subjects && ` (${subjects})`}` };
    });
    const isExhaustive = rows.some((row) => row.isExhaustive);
    const title = [`${gridRow.name} in ${release.name}`, ...results.map(({ text }) => text), isExhaustive && "every input was tried in some of these"].filter(Boolean).join("\n");
    return createElement("td",
      createElement("a.marks", { href: gridRow.createHref(release), title, "aria-label": title },
        results.map(({ summary }) => (marks.length > 1 ? renderMark(summary) : renderTag(summary))), isExhaustive && createElement("i.exhaustive-mark", "∀")),
      gridRow.renderNote?.(rows));
  }

  const renderHeader = (release) =>
    createElement("th", { scope: "col" },
      release.library,
      createElement("small", release.version),
      releases.some((other) => other !== release && formatRelease(other) === formatRelease(release)) && createElement("small", release.distinction),
      marks.length > 1 && createElement("span.mark-labels", marks.map(({ name, label }) => createElement("abbr", { title: name }, label))));
  const body = gridRows.filter((row) => row.measurements.length).map((row) =>
    createElement("tr", createElement("th", { scope: "row" }, row.header), releases.map((release) => renderCell(row, release))));
  return renderTable([corner, ...releases.map(renderHeader)], body, releases.length < 3 ? "grid narrow" : "grid");
}

const isRejected = (row) => !row.verdicts.at(-1) && row.gaps.at(-1) === "unsupported";

/** Returns the summary of `rows`, which may be of several functions. A function of `cellRows` that they lack is a gap. */
function summarizeFunctions(rows, cellRows) {
  const settings = groupItems(rows, (row) => [row.operation.name, row.order, row.dtype, row.mode]);
  // The library has the operation if one of its functions accepts the dtype.
  const summary = summarizeRows(settings.flatMap((group) => (group.some((row) => row.verdicts.at(-1)) ? group.filter((row) => !isRejected(row)) : group)));
  const isComplete = settings.every((group) =>
    cellRows.every((row) => row.operation !== group[0].operation || group.some(({ subject }) => subject === row.subject)));
  return isComplete ? summary : { ...summary, gap: summary.gap ?? "not tested" };
}

/** Returns a grid row for each operation of the selected `measurements`. A cell links to the operation in its library. */
const createOperationRows = (measurements, scopeChanges = {}) =>
  [...Map.groupBy(measurements, (row) => row.operation)].map(([{ name, definition }, rows]) => {
    const parameters = { textbook: rows.some((row) => row.kind === "textbook") && "show", ...scopeChanges };
    return {
      name,
      header: [renderOperationLink(name, parameters), createElement("span.formula", definition?.formula)],
      measurements: rows,
      createHref: (release) => createUrl("operation", name, { library: release.library, ...parameters }),
    };
  });

/** Returns the names of the functions in `rows`, and who wrote a formula that is not a library's. */
function renderAuthors(rows) {
  const names = getDistinct(rows.map((row) => (row.kind === "textbook" ? "" : row.subject)));
  return createElement("small", joinItems(names.map((name) => (name ? renderCode(name) : "Cumulant’s textbook formula")), ", "));
}
