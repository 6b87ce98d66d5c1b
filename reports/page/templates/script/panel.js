// One series as a figure: its verdict, its plot, its accurate range and its errors.

const getArgumentNames = (operation) => Object.keys(operation.definition?.arguments ?? { x: "", y: "" });

/** Returns `series` with the verdicts of its measurement in `release`. */
const joinMeasurement = (series, release) => ({
  ...series.operation.measurements.find((row) => isSameMeasurement(row, series) && row.releases.includes(release.index)),
  ...series,
  release,
});

/** Returns the figure of `series` under `title`. Its verdict is that within the input range `range`. */
function renderPanel(series, details, { title, range = scope.range, plotType, ...plotOptions }) {
  const renderCaption = (summary, ...extras) => createElement("figcaption", createElement("b", title), renderTag(summary), extras);
  if (!series) return createElement("figure.panel.unmeasured", renderCaption(createSummary("not tested")));
  const [summary, fullSummary] = [summarizeRows([series], range), summarizeRows([series], getWidestRange())];
  if (!fullSummary.worst) {
    return createElement("figure.panel.unmeasured", renderCaption(fullSummary), getDistinct(series.regimes.map((regime) => regime.reason)).map((text) => createElement("p.note", text)));
  }
  const names = getArgumentNames(series.operation);
  const options = { ...plotOptions, range, names, argument: names[0] };
  const hasFixedInputs = series.regimes.some((regime) => regime.origin === "fixed");
  const gaps = groupItems(series.regimes.filter((regime) => regime.reason !== null), (regime) => [regime.verdict, regime.reason]);
  return createElement("figure.panel",
    renderCaption(summary, renderCoverage(series)),
    series.curves ? renderCurvePlot(series, details, options) : series.heatMap && plotType !== "regimes" ? renderHeatMap(series, details, options) : renderRegimePlot(series, options),
    createElement("dl.statistics",
      fullSummary.worst !== summary.worst && renderDefinition("Other inputs", `at worst ${fullSummary.worst}, beyond your selection`),
      series.accurateRange && renderDefinition("Accurate on", formatInterval(...series.accurateRange)),
      hasFixedInputs && !series.accurateRange && (series.curves ? renderDefinition("Accurate on", "no interval") : renderDefinition("Accurate in", formatAccurateRegimes(series))),
      series.notWrongRange && renderDefinition("Not wrong on", formatInterval(...series.notWrongRange)),
      series.everydayUlps.length > 0 && renderDefinition("Everyday", `${formatNumber(series.everydayUlps[0], 2)} ULPs typical, ${formatNumber(series.everydayUlps[1], 2)} at worst`),
      renderDefinition("Anywhere", `${formatNumber(series.maxUlps, 2)} ULPs at worst`, fullSummary.worst === "accurate" && Number(series.maxUlps) > 16 && ", within tolerance"),
      series.sweeps?.map((sweep) => renderDefinition("Swept", renderSweepSummary(sweep))),
      gaps.map((regimes) => renderDefinition("No verdict", `${regimes.map(({ name }) => name).join(", ")} (${regimes[0].verdict}: ${regimes[0].reason})`)),
      series.unjudged && renderDefinition("Not judged", formatUnjudged(series.unjudged))));
}

/** Returns the `counts` of inputs without a verdict, by regime, in words. */
const formatUnjudged = (counts) => Object.entries(counts).map(([regime, count]) => `${formatCount(count, "input")} in ${regime}`).join(", ");

function renderCoverage(series) {
  if (series.isExhaustive) return createElement("span.coverage.exhaustive", { title: "Every input of this dtype was tried" }, "∀ exhaustive");
  const pointCount = series.regimes.filter((regime) => regime.origin === "fixed").reduce((sum, regime) => sum + regime.pointCount, 0);
  return createElement("span.coverage", { title: "A fault between the inputs that were tried can be missed" },
    pointCount ? `sampled, ${formatCount(pointCount, "input")}` : "part of the domain");
}

function formatAccurateRegimes({ regimes }) {
  const fixed = regimes.filter((regime) => regime.origin === "fixed");
  const names = getDistinct(fixed.map((regime) => regime.name));
  const failing = getDistinct(fixed.filter((regime) => regime.verdict !== "accurate").map((regime) => regime.name));
  const accurate = names.filter((name) => !failing.includes(name));
  const suffix = regimes.some((regime) => regime.origin !== "fixed" && isFailure(regime.verdict)) ? "; generated inputs fail" : "";
  if (accurate.length <= Math.max(failing.length, 2)) return (accurate.join(", ") || "no regime") + suffix;
  return (failing.length ? `every regime but ${formatList(failing)}` : `all ${names.length} regimes`) + suffix;
}

function renderSweepSummary({ range, pointCount, failureRanges }) {
  const summary = `${formatInteger(pointCount)} inputs in [${range.map((end) => formatInput(Number(end))).join(", ")}]`;
  if (!failureRanges.length) return `${summary}: none fails`;
  const renderRange = ([low, high, verdict, failingCount, inputCount]) =>
    createElement("li", renderMark(createSummary(verdict)),
      ` ${inputCount > 1 ? `[${formatInput(Number(low), 6)}, ${formatInput(Number(high), 6)}]` : formatInput(Number(low), 9)}: ${formatInteger(failingCount)} of ${formatInteger(inputCount)}`);
  return renderDisclosure(`${summary}: not accurate in ${formatCount(failureRanges.length, "interval")}`, () => createElement("ul.failure-ranges", failureRanges.map(renderRange)));
}

const renderSwatch = (...layers) => createSvg("svg.plot", { viewBox: "0 0 16 12", "aria-hidden": "true" }, layers);

/** Returns the legend for plots like that of `series` with `plotType`. */
function renderPlotLegend(series, plotType) {
  const bounds = { x: 0, y: 0, width: 16, height: 12 };
  const isHeatMap = series.heatMap && plotType !== "regimes";
  const renderItem = (text, ...layers) => createElement("li", renderSwatch(layers), text);
  const renderVerdict = (verdict) => {
    const marker = renderScatter([{ x: 8, y: 6, verdict }], isHeatMap ? 2.2 : 3);
    if (!isHeatMap) return renderItem(verdict, marker);
    const tile = createSvg("rect.tile", { ...bounds, class: getVerdictClass(verdict), "fill-opacity": isFailure(verdict) ? 0.9 : 0.3 });
    return renderItem(verdict, tile, isFailure(verdict) && createSvg("g.markers", marker));
  };
  const description = series.curves ? "Error in ULPs (units in the last place) against the input, both logarithmic."
    : isHeatMap ? "The worst input of each tile; a deeper colour is a larger error." : "Error over tolerance: a mark for each band, a narrow part of a regime.";
  return createElement("ul.legend.key",
    Object.keys(MARKER_PATHS).map(renderVerdict),
    isHeatMap ? renderItem("no input", createSvg("rect.untested", bounds)) : renderItem("tolerance", createSvg("rect.allowed", bounds), createSvg("path.limit", { d: "M0 0.5H16" })),
    series.curves && renderItem("accurate range", createSvg("rect.accurate-range", { ...bounds, y: 4, height: 4 })),
    createElement("li", description, Number.isFinite(report.inputRanges[scope.range].high) && " What lies beyond your inputs is dimmed."));
}
