// The exponential families: all of them in each library, and one in full.

const QUANTITY_LABELS = { log_prob: "P", mean: "M", variance: "V", entropy: "H", kl: "K" };
const CUMULANT_MARKS = [["A", "A(η)"], ["μ", "gradient, which is the mean"], ["Σ", "Hessian, which is the covariance"], ["κ₃", "third cumulant"]];

const isLogPartition = (operation) => operation.name.endsWith(".log_partition");
const formatFamily = (name) => name.replaceAll("_", " ");

/** Returns the selected rows of the libraries' own distributions among `measurements`. */
const selectDistributionRows = (measurements) => selectRows(measurements.filter((row) => row.kind === "library" && !isLogPartition(row.operation)));

/** Returns a note for each library whose distributions in `measurements` reject the selected dtype, but accept another. */
function renderDtypeNotes(measurements) {
  return [...Map.groupBy(selectDistributionRows(measurements), (row) => row.release)].map(([release, rows]) => {
    const [dtype] = getDtypes(measurements.filter((row) => row.kind === "library" && row.releases.includes(release.index) && row.verdicts.at(-1)));
    return Boolean(scope.dtype && dtype) && dtype !== scope.dtype && rows.every(isRejected) &&
      createElement("p.note.dtype-note", `${release.library}’s distributions have no results in ${scope.dtype}. Switch to `, renderScopeButton(dtype, { dtype }), " for their verdicts.");
  });
}

/** Returns the section on A(η) for `measurements`: of a library's function where it has one, and else of the textbook formula. */
function renderLogPartitionSection(measurements) {
  const selected = selectRows(measurements.filter((row) => isLogPartition(row.operation)), { order: 3 });
  const rows = groupItems(selected, (row) => [row.operation.name, row.release.index]).flatMap((group) => {
    const kind = group.some((row) => row.kind === "library") ? "library" : "textbook";
    return group.filter((row) => row.kind === kind);
  });
  const marks = createOrderMarks(getOrders(rows)).map((mark, index) => {
    const [label, name] = CUMULANT_MARKS[getOrders(rows)[index]];
    return { ...mark, label, name };
  });
  // A link raises the scope's order, so that the operation's page shows what its marks judge.
  const gridRows = createOperationRows(rows, { order: Math.max(scope.order, ...getOrders(rows)) }).map((row) => ({ ...row, renderNote: renderAuthors }));
  return rows.length > 0 && renderSection("log-partition", "The log-partition function A(η)",
    createElement("p.note", "The gradient of A is the mean (μ) of the sufficient statistic, and its Hessian is the covariance (Σ), so this table has every order that was measured. ",
      "A mark judges the code named below it, differentiated by that framework. Where that is Cumulant’s textbook formula, a failure shows what writing A(η) naively costs, and is no fault of the library."),
    renderVerdictGrid("A(η)", gridRows, marks));
}

function renderFamiliesView() {
  const measurements = report.measurements.filter((row) => row.operation.family);
  const gridRows = [...Map.groupBy(selectDistributionRows(measurements), (row) => row.operation.family)].map(([name, rows]) => ({
    name,
    header: renderLink(createUrl("family", name), formatFamily(name)),
    measurements: rows,
    createHref: (release) => createUrl("family", name, { library: release.library }),
  }));
  const marks = Object.entries(QUANTITY_LABELS).map(([name, label]) => ({ name, label, includesRow: (row) => row.operation.name.split(".")[1].startsWith(name) }));
  const logPartitionSection = renderLogPartitionSection(measurements);
  return [
    createElement("h1", "Distribution families"),
    createElement("p.summary", "A mark judges a library’s own distribution class: its log_prob (P), mean (M), variance (V), entropy (H) and KL divergence (K), in every form of the parameters that it takes. It also judges a loss that computes one of these, such as a cross-entropy of probabilities. A family’s page names the functions."),
    gridRows.length > 0 && renderVerdictGrid("Family", gridRows, marks),
    renderDtypeNotes(measurements),
    gridRows.length > 0 || logPartitionSection ? renderLegend() : renderEmptyScope("The families were", measurements),
    logPartitionSection,
  ];
}

function renderFamilyView(name, parameters) {
  const belongsToFamily = (row) => row.operation.family === name;
  const allMeasurements = report.measurements.filter(belongsToFamily);
  if (!allMeasurements.length) return null;
  const libraryFilter = createLibraryFilter(selectRows(allMeasurements), parameters);
  const isShown = (row) => belongsToFamily(row) && libraryFilter.acceptsValue(getLibrary(row));
  const distributions = selectDistributionRows(allMeasurements.filter(isShown));
  const failures = selectFailures(report.findings.filter((finding) => isShown(finding) && finding.kind !== "textbook"));
  const propertyRows = selectRows(report.propertyRows.filter(isShown));
  const definition = findOperation(`${name}.log_partition`)?.definition;
  return [
    createElement("header.heading",
      createElement("a.breadcrumb", { href: createUrl("families") }, "All families"),
      createElement("h1", `The ${formatFamily(name)} family`),
      definition && createElement("p.formula", "Log-partition function: ", definition.signature.replace(/.*\(/, "A("), ` = ${definition.formula}`)),
    renderFilterBar(libraryFilter.control),
    !selectRows(allMeasurements).length && renderEmptyScope("This family was", allMeasurements),
    distributions.length > 0 && renderSection("distributions", "The libraries’ own distributions",
      createElement("p.note", "A mark judges the library’s function that is named below it: f is its value, and f′ its gradient with respect to the parameters."),
      renderVerdictGrid("Quantity", createOperationRows(distributions).map((row) => ({ ...row, renderNote: renderAuthors }))),
      renderDtypeNotes(allMeasurements.filter(isShown))),
    renderLogPartitionSection(allMeasurements.filter(isShown)),
    renderLegend(),
    failures.length > 0 && renderSection("findings", "Findings", renderFindingList(groupByFunction(failures), 8)),
    propertyRows.length > 0 && renderSection("properties", "Properties", renderPropertyGrid(propertyRows)),
  ];
}
