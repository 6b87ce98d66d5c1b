// The properties that Hypothesis tested: all of them in each library, and one in full. They span every order and input.

const ANY_ORDER_MARKS = [{ name: "every order", includesRow: () => true }];
const FAMILY_NOTATION = "A family’s density is h(x)·exp(η·T(x) − A(η)), where η is the natural parameter, T the sufficient statistic and A the log-partition function.";

const findPropertyTopic = (name) => Object.keys(report.propertyStatements).find((topic) => Object.hasOwn(report.propertyStatements[topic], name));

function getPropertyStatement(name) {
  const statement = report.propertyStatements[findPropertyTopic(name)]?.[name];
  return statement ?? (name.startsWith("rejected by ") ? "A control from outside the family, which this property must reject." : "");
}

/** Returns in how many of their operations `rows` fail, if they are of several. */
function renderFailureCount(rows) {
  const countOperations = (subset) => getDistinct(subset.map((row) => row.operation)).length;
  const [totalCount, failingCount] = [countOperations(rows), countOperations(rows.filter((row) => isFailure(row.verdicts[0])))];
  return totalCount > 1 && createElement("small", failingCount ? `in ${failingCount} of ${totalCount} operations` : `${totalCount} operations`);
}

/** Returns a grid row for each property in the selected `rows`: of the libraries' functions if it has any, and else of formulas. */
function renderPropertyGrid(rows) {
  const names = Object.values(report.propertyStatements).flatMap(Object.keys);
  const getIndex = (name) => (names.includes(name) ? names.indexOf(name) : names.length);
  const properties = [...Map.groupBy(rows, (row) => row.property)].sort(([a], [b]) => getIndex(a) - getIndex(b) || a.localeCompare(b));
  const gridRows = properties.map(([name, group]) => {
    const [kind] = getKinds(group);
    const createHref = (release) => createUrl("property", name, { kind, library: release?.library });
    const header = [renderLink(createHref(), name), kind !== "library" && renderBadge(KIND_LABELS[kind]), createElement("small", getPropertyStatement(name))];
    return { name, header, measurements: group.filter((row) => row.kind === kind), createHref, renderNote: renderFailureCount };
  });
  return renderVerdictGrid("Property", gridRows, ANY_ORDER_MARKS);
}

function renderPropertiesView() {
  const topics = Map.groupBy(selectRows(report.propertyRows, { order: 3 }), (row) => findPropertyTopic(row.property) ?? "Others");
  return [
    createElement("h1", "Properties"),
    createElement("p.summary", "A property is a mathematical identity that correct code must satisfy. Each was tested on the libraries’ functions, at random inputs. “Accurate” means that no input violated it."),
    [...Object.keys(report.propertyStatements), "Others"].filter((topic) => topics.has(topic)).map((topic) =>
      renderSection(null, topic, topic === "Families" && createElement("p.note", FAMILY_NOTATION), renderPropertyGrid(topics.get(topic)))),
    topics.size ? renderLegend() : renderEmptyScope("Properties were", report.propertyRows),
  ];
}

function renderPropertyView(name, parameters) {
  const allRows = report.propertyRows.filter((row) => row.property === name);
  if (!allRows.length) return null;
  const selected = selectRows(allRows, { order: 3 });
  const libraryFilter = createLibraryFilter(selected, parameters);
  const kinds = getKinds(selected.filter((row) => libraryFilter.acceptsValue(row.release.library)));
  const kind = selectValue(kinds, parameters.kind);
  const isShown = (row) => row.kind === kind && libraryFilter.acceptsValue(row.release.library);
  const findings = report.findings.filter(({ cause }) => cause.origin === "property" && cause.regime === name);
  const failures = selectFailures(findings, { order: 3, range: getWidestRange(), version: "all" })
    .filter((failure) => isShown(failure) && selected.some(({ release }) => release === failure.release));
  const gridRows = createOperationRows(selected.filter(isShown)).map((row) => ({
    ...row,
    createHref(release) {
      const failure = failures.find((failure) => failure.operation.name === row.name && failure.release === release);
      return failure ? createFindingUrl(failure) : row.createHref(release);
    },
  }));
  return [
    createElement("header.heading",
      createElement("a.breadcrumb", { href: createUrl("properties") }, "All properties"), createElement("h1", name), createElement("p.formula", getPropertyStatement(name))),
    renderFilterBar(libraryFilter.control, renderKindFilter(kinds, kind)),
    failures.length > 0 && renderSection("findings", "Counterexamples", renderFindingList(groupByFunction(failures), 5)),
    gridRows.length ? renderSection("grid", "Where it was tried", renderVerdictGrid("Operation", gridRows), renderLegend()) : renderEmptyScope("This property was", allRows),
  ];
}
