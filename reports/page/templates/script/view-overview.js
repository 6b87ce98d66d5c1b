// The first screen: the verdict within the scope, the findings that matter most, what can be ignored, and the grid.

const TOP_FINDING_COUNT = 6;
const GRADE_CLASSES = { severe: "is-wrong everyday", imprecise: "is-imprecise", unknown: "is-unsupported gap", accurate: "is-accurate" };

function renderOverview(_, parameters) {
  const failures = listFailures(report.findings.filter((finding) => finding.kind !== "textbook"));
  const selected = failures.filter((failure) => !failure.excludedBy);
  const rows = selectRows(report.measurements);
  const kinds = getKinds(report.measurements);
  const verdicts = [kinds.includes("user") && "user", kinds.find((kind) => kind !== "user")].filter(Boolean).map((kind) => describeKind(kind, rows, failures));
  const changes = report.comparisons.flatMap((comparison) => comparison.changes).filter((change) => change.kind !== "appeared");
  if (report.baseline) verdicts.unshift({ ...report.baseline, detail: `${report.baseline.detail} The gate judges all results, whatever you select above.` });
  if (!verdicts.length) verdicts.push(report.summary);
  return [
    renderNotMeasured(),
    verdicts.map(({ tone, headline, detail, chart }, index) =>
      createElement("section.verdict", { class: tone },
        createElement("div", createElement(index ? "h2" : "h1", headline), createElement("p.summary", detail)), chart)),
    changes.length > 0 && renderSection("changes", ["What changed", renderLink(createUrl("baseline"), "By environment")], renderChangeList(changes, 5)),
    selected.length > 0 && renderSection("findings", ["Findings that matter most", renderLink(createUrl("findings"), "All findings")],
      createElement("ol.findings", selectTopFindings(groupByFunction(selected)).map(renderFinding))),
    renderCheckList(rows.filter((row) => row.isExample)),
    renderUserGrid(rows.filter((row) => row.kind === "user" && !row.isExample)),
    rows.length > 0 && renderIgnorable(failures, rows),
    renderOperationGrid(rows.filter((row) => row.kind !== "user" && !row.operation.family), parameters),
    report.timings.length > 0 && !report.releases.length && createElement("p.summary", renderLink(createUrl("speed"), "See the timings.")),
  ];
}

/** Returns a notice for each framework that could not be run, and each run that was interrupted. */
function renderNotMeasured() {
  const interrupted = report.releases.filter(({ runs, framework }) => !runs.at(-1).complete && [framework, ""].includes(scope.framework)).map(({ name }) => name);
  const notices = [
    ...report.notMeasured.map(([name, reason]) => [createElement("b", `${formatFramework(name)} was not measured: `), reason]),
    interrupted.length > 0 && `The latest run of ${formatList(interrupted)} was interrupted, so some results are missing.`,
  ].filter(Boolean);
  return notices.length > 0 && createElement("div.callout.is-imprecise", { id: "not-measured" }, notices.map((notice) => createElement("p", notice)));
}

/** Returns the key in GRADE_CLASSES of the function with the measurements `rows`. */
function computeGrade(rows) {
  const { worst, gap } = summarizeRows(rows);
  if (isFailure(worst)) return isSevere(worst) ? "severe" : worst;
  return !worst || (gap && gap !== "unsupported") ? "unknown" : "accurate";
}

/** Returns the tone, headline, detail and chart for the functions of `kind`, from the selected `rows` and all `failures`. */
function describeKind(kind, rows, failures) {
  const [singular, plural] = report.functionNouns[kind];
  // A library's function that rejects the whole selection, such as its dtype, is not counted.
  const functions = groupByFunction(rows.filter((row) => row.kind === kind))
    .filter((group) => kind === "user" || !group.every(isRejected))
    .map((group) => ({ ...group[0], grade: computeGrade(group) }));
  if (!functions.length) {
    const detail = renderEmptyScope("They were", report.measurements.filter((row) => row.kind === kind)).childNodes;
    return { tone: "unsure", headline: `There is no verdict on ${kind === "user" ? "your functions" : `the ${plural}`} for this selection.`, detail: [...detail] };
  }
  const counts = Object.keys(GRADE_CLASSES).map((grade) => [grade, functions.filter((entry) => entry.grade === grade).length]).filter(([, count]) => count);
  const [[worstGrade, worstCount], ...others] = counts;
  const formatState = ([grade, count]) => `${count === 1 ? "is" : "are"} ${report.gradeTexts[grade]}`;
  const noun = kind === "library" && scope.framework ? `${formatList(getLibraries(functions))} functions` : plural;
  const total = formatInteger(functions.length);
  const quantity = others.length ? `${formatInteger(worstCount)} of ${total}` : functions.length === 2 ? "Both" : `All ${total}`;
  const subject = functions.length === 1 ? singular : `${quantity} ${noun}`;
  const excluded = kind === "user" && renderExclusionCounts(failures.filter((failure) => failure.kind === kind));
  const common = functions.filter((entry) => entry.grade === "severe" && entry.isCommon);
  const isComplete = !excluded && functions.every(({ release }) => release.runs.at(-1).complete);
  return {
    tone: { unknown: "unsure", accurate: isComplete ? "good" : "unsure" }[worstGrade] ?? "bad",
    headline: `${subject} ${formatState(counts[0])} on your inputs.`,
    detail: joinItems([
      functions.every((entry) => entry.isExample) ? "That is for the data that you ran, and inputs derived from it." : `That is for ${describeScope()}.`,
      others.length > 0 && `Of the others, ${formatList(others.map((entry) => `${formatInteger(entry[1])} ${formatState(entry)}`))}.`,
      kind === "library" && worstGrade === "severe" && functions.length > 1 && describeCommonFaults(common, failures),
      excluded,
    ], " "),
    chart: kind !== "user" && functions.length > 2 && renderGradeBars(functions),
  };
}

/** Returns sentences that name the operations of the widely used, failing `functions`, and those that fail only on long vectors. */
function describeCommonFaults(functions, failures) {
  const severe = failures.filter((failure) => !failure.excludedBy && isSevere(failure.verdict));
  const shortFaults = functions.filter(({ operation, release, subject }) =>
    severe.some((failure) => failure.operation === operation && failure.release === release && failure.cause.subjects.includes(subject) && !needsLongVector(failure)));
  const [allNames, shortNames] = [functions, shortFaults].map((group) => getDistinct(group.map((entry) => entry.operation.name)));
  const renderNames = (label, names) => names.length > 0 && [label, joinItems(names.map((name) => renderOperationLink(name)), ", "), "."];
  return joinItems([
    !allNames.length && "No widely used loss or activation is wrong.",
    renderNames("Widely used operations with such a fault: ", shortNames),
    renderNames(`${shortNames.length ? "Only" : "Widely used operations with such a fault, only"} on vectors of thousands of entries: `, allNames.filter((name) => !shortNames.includes(name))),
  ], " ");
}

/** Returns a bar for each library of `functions`, divided by grade. */
function renderGradeBars(functions) {
  const libraries = Map.groupBy(functions.toSorted((a, b) => a.release.index - b.release.index), (entry) => entry.release.library);
  const maxCount = Math.max(...[...libraries.values()].map((group) => group.length));
  const grades = Object.entries(GRADE_CLASSES).filter(([grade]) => functions.some((entry) => entry.grade === grade));
  const renderBar = (group) =>
    createElement("span.stacked-bar", { style: `width: ${(100 * group.length) / maxCount}%` }, grades.map(([grade, className]) => {
      const count = group.filter((entry) => entry.grade === grade).length;
      const title = `${count} ${report.gradeTexts[grade]}`;
      return count > 0 && createElement("i", { class: className, style: `flex: ${count}`, title, role: "img", "aria-label": title }, count / maxCount > 0.055 && count);
    }));
  return createElement("figure.grades",
    createElement("div", [...libraries].map(([name, group]) => [createElement("span", name), createElement("span", renderBar(group))])),
    createElement("figcaption", grades.map(([grade, className]) => createElement("span", createElement("i", { class: className }), report.gradeTexts[grade]))));
}

/** Returns the first few of the ranked `groups`, preferring distinct operations and families. Users' functions leave room for libraries. */
function selectTopFindings(groups) {
  const firsts = groupItems(groups, ([{ kind, subject, operation }]) => [kind === "user" ? subject : (operation.family ?? operation.name)]).map(([first]) => first);
  const candidates = getDistinct([...firsts, ...groups]);
  const userGroups = candidates.filter(([{ kind }]) => kind === "user").slice(0, TOP_FINDING_COUNT);
  const top = [...userGroups, ...candidates.filter(([{ kind }]) => kind !== "user").slice(0, Math.max(TOP_FINDING_COUNT - userGroups.length, 3))];
  return groups.filter((group) => top.includes(group));
}

/** Returns `failures` without those in another dtype or mode whose function the selected `rows` lack, as they may occur in the scope too. */
function omitUnmeasuredFailures(failures, rows) {
  const getKey = ({ release, operation, order }, subject) => [release.index, operation.name, Math.min(order, scope.order), subject].join("\0");
  const measured = new Set(rows.map((row) => getKey(row, row.subject)));
  return failures.filter((failure) =>
    !["dtype", "mode"].includes(failure.excludedBy) || failure.cause.subjects.some((subject) => measured.has(getKey(failure, subject))));
}

/** Returns a section on which of `failures` need no action, and which widely used operations in `rows` are accurate. */
function renderIgnorable(failures, rows) {
  const libraryFailures = omitUnmeasuredFailures(failures.filter((failure) => failure.kind !== "user"), rows);
  const causes = groupByCause(libraryFailures.filter((failure) => !failure.excludedBy));
  const impreciseCount = causes.filter((group) => group.every(({ verdict }) => verdict === "imprecise")).length;
  const distributionCount = causes.filter((group) => group[0].topic === "distributions" && group.some(({ verdict }) => isSevere(verdict))).length;
  const longCount = causes.filter(([failure]) => needsLongVector(failure)).length;
  const accurate = [...Map.groupBy(rows.filter((row) => row.kind === "library"), (row) => row.operation.name)]
    .filter(([, group]) => group.some((row) => row.isCommon) && computeGrade(group) === "accurate");
  const renderCount = (count, noun, parameters) => renderLink(createUrl("findings", "", parameters), formatCount(count, noun));
  const items = [
    renderExclusionCounts(libraryFailures),
    impreciseCount > 0 && [renderCount(impreciseCount, "imprecise finding", { verdict: "imprecise" }),
      ": at least half of the digits are right, or the absolute error is a few machine epsilons. Ignore them unless you need a tiny result to full relative precision, such as a loss near 0."],
    longCount > 0 && [renderCount(longCount, "finding", { search: "long vectors" }), " on vectors of 3,000 entries or more, most of them equal. Ignore them unless you have that many classes, as a language model does."],
    distributionCount > 0 && [renderCount(distributionCount, "wrong or nonfinite finding", { topic: "distributions" }), " in distributions. Ignore them unless you call a distribution’s log_prob, moments, entropy or KL divergence."],
    accurate.length > 0 && ["Accurate on every input of yours that was tried: ", joinItems(accurate.map(([name]) => renderOperationLink(name)), ", "), "."],
  ].filter(Boolean);
  return items.length > 0 && renderSection("ignorable", "What you can ignore", enableArrowKeys(createElement("ul.bullets", items.map((item) => createElement("li", item)))));
}

/** Returns a link to each check of an example call and each trace in `rows`, with its counts of findings. */
function renderCheckList(rows) {
  function renderCheck(measurements) {
    const { subject, operation, release } = measurements[0];
    const isTrace = operation.name === "trace";
    const findings = operation.findings.filter(({ cause, releases }) => cause.subjects.includes(subject) && releases.includes(release.index));
    const advisoryCount = findings.filter((finding) => finding.isAdvisory).length;
    return createElement("li", renderTag({ ...summarizeRows(measurements), everyday: null }),
      createElement("div", renderLink(createCheckUrl(measurements[0]), renderCode(subject)),
        createElement("small", joinItems([
          isTrace ? "trace of a model" : "example call", formatRelease(release), getDtypes(measurements).join(", "),
          formatCount(findings.length - advisoryCount, isTrace ? "observed finding" : "finding"), advisoryCount > 0 && `${advisoryCount} ${isTrace ? "latent" : "advisory"}`,
        ]))));
  }
  const checks = groupItems(rows, (row) => [row.operation.name, row.subject, row.release.index]);
  return checks.length > 0 && renderSection("checks", "Checks of your own data", enableArrowKeys(createElement("ul.item-list", checks.map(renderCheck))));
}

function renderUserGrid(rows) {
  const gridRows = groupItems(rows, (row) => [row.operation.name, row.subject]).map((measurements) => {
    const { subject, operation } = measurements[0];
    const createHref = (release) => createUrl("operation", operation.name, { library: release?.library });
    return { name: subject, header: [renderLink(createHref(), renderCode(subject)), operation.name !== subject && createElement("small", operation.name)], measurements, createHref };
  });
  return rows.length > 0 && renderSection("user-grid", "Your functions", renderVerdictGrid("Function", gridRows));
}

function renderOperationGrid(rows, parameters) {
  if (!rows.length) return null;
  const kinds = getKinds(rows);
  const kind = selectValue(kinds, parameters.kind);
  const shown = rows.filter((row) => row.kind === kind).sort((a, b) => b.operation.usage - a.operation.usage);
  const hasFamilies = report.operations.some((operation) => operation.family);
  return renderSection("grid", ["Every operation", hasFamilies && renderLink(createUrl("families"), "The distributions")],
    renderFilterBar(renderKindFilter(kinds, kind)),
    renderVerdictGrid("Operation", createOperationRows(shown)),
    renderLegend(),
    createElement("p.note", "f is the value, f′ the gradient and f″ the Hessian. A mark is the worst of the library’s functions for that operation. Inputs are sampled, so a narrow fault can be missed.",
      shown.some((row) => row.isExhaustive) && " ∀ means that every input of some dtype was tried.", " The arrow keys move within a table."));
}
