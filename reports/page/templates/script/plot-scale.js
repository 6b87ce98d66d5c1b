// Error against the scale of the input, for a check of an example call or a chain of a trace.

const RATIO_LIMITS = [1e-4, 1e6];

/** Returns the plot of `samples`, as [arguments, factor, ratio, verdict]. `exampleLabel` names the input at factor 1. */
function renderScalePlot(samples, exampleLabel) {
  const worstSamples = groupItems(samples, ([names, factor]) => [names, factor])
    .map((group) => group.reduce((a, b) => (Number(b[2]) > Number(a[2]) ? b : a)))
    .map(([names, factor, ratio, verdict]) => ({ names, factor, ratio: Number(ratio), verdict }));
  const area = createPlotArea(getPlotWidth(), 230, { left: 60, top: 18, bottom: 34 });
  const factorAxis = createLogAxis([1, ...worstSamples.map(({ factor }) => factor)], (factor) => `×${formatNumber(factor, 1)}`);
  const getHeight = createInterpolator([[Math.log10(RATIO_LIMITS[0]), 0.03], [Math.log10(RATIO_LIMITS[1]), 0.84]]);
  const points = worstSamples.map((sample) => ({
    ...sample,
    x: area.getX(factorAxis.getFraction(sample.factor)),
    y: area.getY(sample.verdict === "nonfinite" ? 0.95 : getHeight(Math.log10(sample.ratio))),
    getText: () => `${sample.names ? `${sample.names} × ${formatNumber(sample.factor)}` : exampleLabel}\n${sample.verdict}${Number.isFinite(sample.ratio) ? `, ${formatNumber(sample.ratio, 2)} × tolerance` : ""}`,
  }));
  const example = points.filter(({ names }) => !names);
  const lines = groupItems(points.filter(({ names }) => names), ({ names }) => [names]);
  const exampleX = area.getX(factorAxis.getFraction(1));
  const plot = area.renderPlot("Error over tolerance, against the scale of the input",
    createSvg("rect.allowed", area.getRectangle(0, 1, 0, getHeight(0))),
    area.renderXTicks(factorAxis.ticks.toSorted((a, b) => (b[1] === "×1") - (a[1] === "×1"))),
    area.renderYTicks([[0.95, "NaN, ∞"], [getHeight(0), "tolerance"], [getHeight(6), "≥10⁶×"], [getHeight(3), "10³×"], [getHeight(-4), "≤10⁻⁴×"], [getHeight(-2), "0.01×"]]),
    createSvg("path.limit", { d: `M${area.getX(0)} ${area.getY(getHeight(0))}H${area.getX(1)}` }),
    createSvg("path.query", { d: `M${exampleX} ${area.getY(0)}V${area.getY(1)}` }),
    createSvg("text.example", { x: exampleX, y: area.getY(1) - 6, "text-anchor": "middle" }, exampleLabel),
    lines.map((line, index) =>
      createSvg("g.line", { class: `series-${index % 6}` },
        createSvg("path", { d: `M${[...line, ...example].sort((a, b) => a.x - b.x).map(({ x, y }) => `${x} ${y}`).join("L")}` }))),
    renderScatter(points, 4),
    createSvg("text", { x: area.getX(0.5), y: area.getY(0) + 31, "text-anchor": "middle" }, "factor by which the input is multiplied"));
  const renderKey = ([{ names }], index) =>
    createElement("li", renderSwatch(createSvg("g.line", { class: `series-${index % 6}` }, createSvg("path", { d: "M0 6H16" }))), `${names} scaled`);
  return [attachTooltip(plot, points), createElement("ul.legend.key", lines.map(renderKey))];
}
