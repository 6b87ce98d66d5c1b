// One finding: its witnesses, a reproducer, a bug report, and where else its cause appears.

async function renderFindingView(name, parameters) {
  const operation = findOperation(name);
  const release = report.releases.find((release) => release.name === parameters.release);
  if (!operation || !release) return null;
  const details = await loadDetails(operation);
  const finding = details.findings.find((finding) =>
    finding.subject === parameters.function && finding.releases.includes(release.index) &&
    `${finding.order} ${finding.dtype} ${finding.mode}` === parameters.case && operation.causes[finding.causeIndex].regime === parameters.regime);
  if (!finding) return null;

  const cause = operation.causes[finding.causeIndex];
  const series = joinMeasurement(details.series.find((row) => isSameMeasurement(row, finding) && row.releases.includes(release.index)), release);
  const indexRow = cause.findings.find((row) => isSameMeasurement(row, { ...finding, subject: row.subject }) && row.releases.includes(release.index));
  const inRange = indexRow?.failures.find((failure) => failure.range <= scope.range);
  const witnesses = [
    inRange && ![finding.simplest.input, finding.worst.input].includes(inRange.input) && [`Among ${report.inputRanges[scope.range].phrase}`, inRange, inRange.verdict],
    ["Simplest failing input", finding.simplest, finding.verdict],
    finding.worst.input !== finding.simplest.input && ["Worst input", finding.worst, finding.verdict],
  ].filter(Boolean);
  const markedInputs = witnesses.map(([, { input }]) => Number(input.split(" = ")[1]?.replace("inf", "Infinity")));
  const aliases = cause.subjects.filter((subject) => subject !== finding.subject);
  return [
    createElement("header.heading",
      createElement("a.breadcrumb", { href: createUrl("operation", name, { library: release.library, textbook: cause.kind === "textbook" && "show" }) }, `All of ${name}`),
      createElement("h1", renderCode(finding.subject), `: the ${formatFault(finding)}`),
      createElement("p", renderRegime(operation, cause)),
      createElement("p.meta", joinItems([release.name, finding.dtype, formatMode(finding.mode), aliases.length > 0 && `the same in ${aliases.join(", ")}`]),
        cause.fixedIn !== null && renderBadge(`fixed in ${report.releases[cause.fixedIn].version}`))),
    createElement("div.columns",
      createElement("div",
        witnesses.map((card) => renderWitnessCard(...card)),
        createElement("p.note", `${formatInteger(finding.failingCount)} of ${formatCount(finding.pointCount, "input")} tried in this regime fail. ${capitalizeText(finding.verdict)}: ${VERDICT_DEFINITIONS[finding.verdict]}`),
        finding.documented && createElement("p.callout", createElement("b", "Documented. "), finding.documented),
        renderDropInAdvice(finding, operation, release)),
      createElement("div", renderPanel(series, details, { width: getPlotWidth(), markedInputs, range: getWidestRange(), title: `${capitalizeText(ORDER_NAMES[finding.order])}, over the whole domain` }))),
    createElement("div.columns",
      renderSection("reproducer", "Reproducer", renderReproducer(finding)),
      renderSection("bug-report", "Bug report", createElement("p.note", "In Markdown, for the library’s tracker."), renderCopyBlock("report", createBugReport(finding, cause, operation, release)))),
    renderSection("occurrences", "Where else it appears", renderOccurrences(details, finding, operation)),
    renderAlternatives(finding, cause, details),
  ];
}

const renderReproducer = ({ reproducer }) =>
  reproducer
    ? [createElement("p.note", "It was run when the fault was found, and its assertion failed."), renderCopyBlock("script", reproducer)]
    : createElement("p.empty", "No script failed when it ran on its own, so none is given.");

/** Returns where in the result and the call `witness` fails, as phrases. */
const describeWitnessContext = ({ entry, layout, seeds }) =>
  [entry && `entry [${entry.join(", ")}]`, layout && `${layout} layout`, seeds && `seeds ${JSON.stringify(seeds).slice(1, -1).replaceAll(",", ", ")}`].filter(Boolean);

function renderWitnessCard(title, witness, verdict) {
  return createElement("div.card",
    createElement("h2", title),
    renderWitness(witness, verdict),
    createElement("p.meta", joinItems([...describeWitnessContext(witness), Number.isFinite(witness.ulps) && `${formatNumber(witness.ulps, 2)} ULPs`])),
    witness.seeds && createElement("p.meta", "The seeds are the upstream gradients or tangents of the call."),
    witness.explanation && createElement("p.explanation", createElement("b", "Cause: "), witness.explanation));
}

function renderDropInAdvice({ dropIn, replacement, overhead }, operation, { library }) {
  if (dropIn) {
    return createElement("div.callout.is-accurate", createElement("h2", "Use instead"), renderCopyBlock("import", formatImport(dropIn)),
      replacement && createElement("p", "Replace ", createElement("code", replacement[0]), " with ", createElement("code", replacement[1]), "."),
      createElement("p", "It was accurate on these inputs, at this order, dtype and mode. ",
        overhead ? [`It took ${formatNumber(overhead.ratio, 2)} times as long as `, renderCode(overhead.originalSubject), ` (${formatOverheadContext(overhead)}).`] : "Its speed was not measured."));
  }
  const other = operation.measurements.find((row) => row.kind === "stable" && getLibrary(row) === library);
  return createElement("p.callout", createElement("b", "No drop-in was measured to pass on these inputs. "),
    other && [renderCode(other.subject), " exists: see ", renderLink(createUrl("operation", operation.name, { library, section: "drop-ins" }), "where it was measured"), "."]);
}

/** Returns a run of at least `minLength` backticks that is longer than any in `text`. */
const createFence = (text, minLength) => "`".repeat(Math.max(minLength, ...(text.match(/`+/g) ?? []).map((run) => run.length + 1)));

function formatCodeSpan(text) {
  const [fence, padding] = [createFence(text, 1), text.includes("`") ? " " : ""];
  return fence + padding + text.replace(/\s+/g, " ") + padding + fence;
}

/** Returns `finding` as Markdown for an issue tracker. */
function createBugReport(finding, cause, { name, definition }, { environment }) {
  function formatWitness(label, witness) {
    const context = describeWitnessContext(witness).join(", ");
    return `- ${label}: at ${formatCodeSpan(witness.input)}${context && ` (${context})`} it returns ${witness.actual}, and the exact result is ${witness.expected}.`;
  }
  const fence = createFence(finding.reproducer ?? "", 3);
  return [
    `# ${formatCodeSpan(finding.subject)}: the ${formatFault(finding)} in ${finding.dtype}`,
    `This is ${formatCodeSpan(definition ? `${definition.signature} = ${definition.formula}` : name)}, in ${finding.mode} mode. ` +
      `${capitalizeText(formatRegime(cause))}, ${finding.failingCount} of ${finding.pointCount} results were further off than rounding and conditioning explain.`,
    [formatWitness("Simplest", finding.simplest), formatWitness("Worst", finding.worst)].join("\n"),
    finding.simplest.explanation && `Cause: ${finding.simplest.explanation}`,
    finding.documented && `This is documented: ${finding.documented}`,
    finding.reproducer && `${fence}python\n${finding.reproducer.trimEnd()}\n${fence}`,
    `Versions: ${formatVersions(environment)}. On ${environment.platform}, ${environment.cpu}, device ${environment.device}.`,
    "The exact results are from mpmath. Found with Cumulant.",
  ].filter(Boolean).join("\n\n");
}

/** Returns a table of the findings in `details` with the cause and the subject of `current`. */
function renderOccurrences(details, current, operation) {
  const findings = details.findings.filter((finding) => finding.causeIndex === current.causeIndex && finding.subject === current.subject)
    .sort((a, b) => a.order - b.order || a.dtype.localeCompare(b.dtype) || b.releases.at(-1) - a.releases.at(-1));
  function renderRow(finding) {
    const [releases, { input, actual, expected }] = [getReleases([finding]), finding.simplest];
    const href = createFindingUrl({ ...finding, operation, cause: operation.causes[finding.causeIndex], release: releases.at(-1) });
    return createElement("tr", { "aria-current": finding === current && "true" },
      createElement("th", { scope: "row" }, renderLink(href, `${ORDER_NAMES[finding.order]}, ${finding.dtype}, ${formatMode(finding.mode)}`)),
      createElement("td", renderVerdictTag(finding.verdict)),
      createElement("td", { "data-name": "Releases" }, getDistinct(releases.map((release) => release.version)).join(", ")),
      Object.entries({ At: input, Returns: formatResult(actual), Exact: formatResult(expected) }).map(([label, text]) => createElement("td.number", { "data-name": label }, text)));
  }
  return renderTable(["Setting", "Verdict", "Releases", "Simplest input", "Returns", "Exact"], findings.map(renderRow), "stacked");
}

/** Returns the verdict of every function in `details` in the regime of `cause`, in the setting of `finding`. */
function renderAlternatives({ order, dtype, mode }, cause, details) {
  const items = selectRows(details.series, { framework: "", version: "", order, dtype, mode }).flatMap((series) => {
    const verdicts = series.regimes.filter((regime) => regime.name === cause.regime).map((regime) => regime.verdict);
    if (series.kind === "textbook" || series.order !== order || !verdicts.length) return [];
    const summary = { worst: getWorstVerdict(verdicts.filter(isMeasured)), gap: getWorstVerdict(verdicts.filter((verdict) => !isMeasured(verdict))) };
    return createElement("li", renderTag(summary), renderCode(series.subject), createElement("span.meta", formatRelease(series.release)));
  });
  return cause.origin === "fixed" && items.length > 1 && renderSection("alternatives", `Every function’s ${dtype} ${ORDER_NAMES[order]} on ${cause.regime} inputs`, createElement("ul.item-list", items));
}
