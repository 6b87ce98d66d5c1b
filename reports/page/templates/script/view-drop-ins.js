// What to use instead: each drop-in, its verdict within the scope, the findings that it fixes and its cost.

const formatImport = (subject) => subject.replace(/ \(.*/, "").replace(/^(.*)\.([^.]*)$/, "from $1 import $2");

const formatOverheadContext = (overhead) =>
  `${TASK_NAMES[overhead.order]}, ${overhead.dtype}, ${formatMode(overhead.mode)}, ${formatShape(overhead)}, ${formatRelease(overhead)}`;

/** Returns a row for each drop-in and release among the selected `measurements`. */
function renderDropInTable(measurements) {
  function renderRow(rows) {
    const { operation, release, subject } = rows[0];
    const [summary, overhead] = [summarizeRows(rows), operation.overheads[release.library]];
    const causes = groupByCause(selectFailures(operation.findings).filter((failure) => failure.release === release && failure.kind === "library" && failure.cause.origin === "fixed"));
    const fixedCount = causes.filter((group) => group.every((failure) => failure.dropIn)).length;
    const isRecommended = summary.worst === "accurate" && [null, "unsupported"].includes(summary.gap);
    const measured = rows.filter((row) => row.verdicts.at(-1));
    return createElement("tr",
      createElement("th", { scope: "row" },
        renderLink(createUrl("operation", operation.name, { library: release.library }), renderCode(isRecommended ? formatImport(subject) : subject)),
        createElement("small", formatRelease(release), !isRecommended && ": not recommended")),
      createElement("td", isRecommended ? renderVerdictTag("accurate") : renderTag(summary),
        createElement("small", joinItems([formatList(getOrders(measured).map((order) => ORDER_NAMES[order])), getDtypes(measured).join(", ")], "; "))),
      createElement("td", { "data-name": "Findings fixed" }, causes.length ? `${fixedCount} of ${causes.length}` : "none to fix",
        fixedCount < causes.length && isRecommended && createElement("small", "the others were not tried, or have no equivalent call")),
      createElement("td", { "data-name": "Time" }, overhead
        ? [createElement("b", `${formatNumber(overhead.ratio, 2)}×`), " ", renderCode(overhead.originalSubject), createElement("small", formatOverheadContext(overhead))]
        : createElement("span.meta", "not compared")));
  }
  const rows = groupItems(measurements, (row) => [row.operation.name, row.release.index]).sort(([a], [b]) => b.operation.usage - a.operation.usage);
  return renderTable(["Drop-in", "On your inputs", "Findings fixed", "Time, relative to the library"], rows.map(renderRow), "stacked drop-ins");
}

function renderDropInsView() {
  const allDropIns = report.measurements.filter((row) => row.kind === "stable");
  const dropIns = selectRows(allDropIns);
  const failures = selectFailures(report.findings);
  const userFailures = failures.filter((failure) => failure.kind === "user" && failure.dropIn);
  const unserved = getDistinct(failures.filter(({ kind, operation }) => kind === "library" && !operation.family).map(({ operation }) => operation))
    .filter((operation) => !dropIns.some((row) => row.operation === operation));
  return [
    createElement("h1", "What to use instead"),
    createElement("p.summary", allDropIns.length || userFailures.length
      ? "A drop-in is Cumulant’s numerically stable replacement for a library’s function, and is judged like any other. One is named beside a finding only if it was accurate in the same regime, order, dtype and mode."
      : ["These results contain no drop-in, so none is recommended. ", renderCode("cumulant check"), " measures them in its default profile."]),
    userFailures.length > 0 && renderSection("user-functions", "For your functions", renderFindingList(groupByFunction(userFailures), 10)),
    allDropIns.length > 0 && !dropIns.length && renderEmptyScope("The drop-ins were", allDropIns),
    getLibraries(dropIns).map((library) => renderSection(null, library, renderDropInTable(dropIns.filter((row) => row.release.library === library)))),
    unserved.length > 0 && renderSection("unserved", "No drop-in was measured",
      enableArrowKeys(createElement("p", "These operations have findings, but no drop-in in these results. Their pages show which function is accurate where: ", joinItems(unserved.map(({ name }) => renderOperationLink(name)), ", "), "."))),
  ];
}
