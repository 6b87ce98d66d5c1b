// A check of the user's own data: of an example call with `args=`, or of a traced model.

const INPUT_TYPES = {
  example: "the example, and other upstream gradients",
  labels: "other labels, and ignored ones",
  confident: "the labelled logit far above or below the others",
  large: "arguments scaled up, by 4 to 256",
  small: "arguments scaled down, by 10⁻² to 10⁻⁸",
  ties: "equal or nearly equal entries",
  shifted: "arguments shifted by ±30 and ±1000",
  masked: "entries of −∞, and probabilities of 0 or 1",
};

const createCheckUrl = ({ operation, subject, release }) => createUrl("check", operation.name, { function: subject, release: release.name });

async function renderCheckView(name, parameters) {
  const operation = findOperation(name);
  const release = report.releases.find((release) => release.name === parameters.release);
  if (!operation || !release) return null;
  const details = await loadDetails(operation);
  const isSelected = (row) => row.subject === parameters.function && row.releases.includes(release.index);
  const cells = details.checkCells.filter(isSelected);
  if (!cells.length) return null;
  const findings = details.findings.filter(isSelected).map((finding) => {
    const { regime } = operation.causes[finding.causeIndex];
    return { ...finding, regime, cell: cells.find((cell) => isSameMeasurement(cell, finding) && cell.regime === regime) };
  }).filter((finding) => finding.cell);
  const failing = findings.filter(({ cell }) => !cell.isAdvisory);
  const advisory = findings.filter(({ cell }) => cell.isAdvisory);
  const traceSummary = cells.find((cell) => cell.traceSummary)?.traceSummary;
  const summary = summarizeRows(operation.measurements.filter(isSelected), getWidestRange());
  const renderFindings = (id, title, note, group) =>
    group.length > 0 && renderSection(id, title, note && createElement("p.note", note), group.map((finding) => renderDiagnosis(finding, Boolean(traceSummary))));
  return [
    createElement("header.heading",
      createElement("a.breadcrumb", { href: createUrl("") }, "Overview"),
      createElement("h1", traceSummary && "Trace of ", renderCode(parameters.function), " ", renderTag(summary)),
      traceSummary ? createElement("p", describeTrace(traceSummary)) : operation.definition && createElement("p", renderCode(operation.definition.signature), `, compared with ${operation.definition.formula}`),
      createElement("p.meta", joinItems([release.name, getDtypes(cells).join(", ")]))),
    getDistinct(cells.filter((cell) => cell.reason).map((cell) => `${capitalizeText(ORDER_NAMES[cell.order])} ${cell.verdict}: ${cell.reason}`)).map((text) => createElement("p.callout", text)),
    traceSummary
      ? [
        renderFindings("observed", "Observed findings", "These results were wrong on the data that ran.", failing),
        renderFindings("latent", "Latent findings", "These results were right on the data that ran, and go wrong once the inputs grow.", advisory),
        !findings.length && summary.worst && createElement("p.empty", "No finding, observed or latent."),
        renderUncheckedRegions(traceSummary.unchecked),
      ]
      : [
        renderFindings("findings", "Findings", "", failing),
        renderScaleSection(cells),
        renderInputTypeSection(cells),
        renderFindings("advisories", "Advisories", "These do not fail the check: the error is insignificant, or the example gives no reason to expect the input.", advisory),
      ],
  ];
}

const describeTrace = (summary) =>
  `${formatCount(summary.comparison_count, "tensor")} compared with float64 over ${formatCount(summary.step_count, "step")}, and ${formatCount(summary.audited_chain_count, "chain")} of operations searched for latent findings, which appear only once the inputs grow.`;

/** Returns `finding` with its witness, source lines, suggestion and reproducer. */
function renderDiagnosis(finding, isTrace) {
  const { simplest, diagnosis = {}, verdict, cell } = finding;
  const { chain, derivation, location: position, code, suggestion, source } = diagnosis;
  const renderEntry = (label, ...value) => Boolean(value[0]) && renderDefinition(label, ...value);
  return createElement("article.card.diagnosis",
    createElement("h3", renderVerdictTag(verdict), ` The ${formatFault({ ...finding, resultName: simplest.resultName })}`,
      createElement("span.meta", joinItems([position, finding.dtype, finding.mode !== "reverse" && formatMode(finding.mode), isTrace && (finding.order ? "backward pass" : "forward pass")]))),
    createElement("div.columns",
      createElement("div",
        renderWitness(simplest, verdict, joinItems([...describeWitnessContext(simplest), "at"], ", ")),
        createElement("dl.statistics",
          renderEntry("Found at", derivation),
          renderEntry("Cause", simplest.explanation),
          renderEntry("Operations", chain?.operations.join(" → ")),
          renderEntry("Module", chain?.module),
          renderEntry("Called from", chain?.caller, " ", createElement("code", chain?.caller_code)),
          renderEntry("Occurrences", chain?.count > 1 && formatInteger(chain.count))),
        isTrace && cell.scaleSamples.length > 1 && renderScalePlot(cell.scaleSamples, "recorded data")),
      createElement("div",
        renderSource(source, position, code),
        (suggestion || chain?.advice) && createElement("p.callout.is-accurate", createElement("b", "Fix: "), suggestion ?? chain.advice))),
    finding.reproducer && renderDisclosure("Reproducer", () => renderReproducer(finding)));
}

/** Returns the numbered lines of `source`, as [path, first line, lines], or else `code`. The line at `position` is highlighted. */
function renderSource(source, position, code) {
  const [, positionPath, positionLine] = position?.match(/^(.*):(\d+)$/s) ?? [];
  const [path, firstLine, lines] = source ?? [positionPath, Number(positionLine), code ? [code] : []];
  const renderLine = (text, index) => {
    const isBlamed = path === positionPath && firstLine + index === Number(positionLine);
    return createElement(isBlamed ? "mark" : "span", { "data-line": firstLine + index || "" }, `${text.trimEnd()}\n`);
  };
  return lines.length > 0 && createElement("figure.source", createElement("figcaption", path), createElement("pre", lines.map(renderLine)));
}

const formatDerivative = ({ order, mode }) => capitalizeText(ORDER_NAMES[order]) + (mode === "reverse" ? "" : `, ${formatMode(mode)}`);

function renderScaleSection(cells) {
  const panels = cells.filter((cell) => cell.scaleSamples.length > 1).map((cell) =>
    createElement("figure.panel", createElement("figcaption", createElement("b", formatDerivative(cell)), createElement("span.coverage", cell.dtype)), renderScalePlot(cell.scaleSamples, "your example")));
  return panels.length > 0 && renderSection("scale", "Error against the scale of the input",
    createElement("p.note", "Each point is the largest error, divided by its tolerance, after multiplying arguments of your example by a factor. The green area passes."),
    createElement("div.panels", { style: "--columns: 2" }, panels));
}

/** Returns the verdict of each type of derived input, for each derivative in `cells`. */
function renderInputTypeSection(cells) {
  const columns = cells.filter((cell) => cell.bands.length && !cell.isAdvisory);
  const names = getDistinct(columns.flatMap((cell) => cell.bands.map(([name]) => name)));
  const renderRow = (name) =>
    createElement("tr", createElement("th", { scope: "row" }, name, Object.hasOwn(INPUT_TYPES, name) && createElement("small", INPUT_TYPES[name])),
      columns.map((cell) => createElement("td", renderVerdictTag(cell.bands.find(([bandName]) => bandName === name)?.[1] ?? "not tested"))));
  const renderHeader = (cell) => [formatDerivative(cell), createElement("small", joinItems([formatCount(cell.pointCount, "input"), cell.regime === "generated" && "generated"]))];
  return names.length > 0 && renderSection("inputs", "Inputs derived from your example",
    renderTable(["Inputs", ...columns.map(renderHeader)], names.map(renderRow), "grid narrow"),
    columns.filter((cell) => Object.keys(cell.unjudged).length).map((cell) => createElement("p.note", `${formatDerivative(cell)}, not judged: ${formatUnjudged(cell.unjudged)}.`)));
}

const renderUncheckedRegions = (regions) =>
  regions.length > 0 && renderSection("unchecked", "Not checked",
    createElement("p.note", "The trace could not see into this code, and took its results as exact."),
    createElement("ul.item-list", regions.map(([description, position, count]) =>
      createElement("li", renderVerdictTag("not tested"), createElement("div", description, createElement("small", joinItems([position, formatCount(count, "time")])))))));
