// The two plots of speed. A timing's marker shows its `rank`, as the table beside it does.

const getSeriesClass = (timing) => `series-${timing.colorIndex % 6} ${timing.isEligible ? "" : "ineligible"}`;

const renderRankMarker = (x, y, timing) =>
  createSvg("g.rank-marker", { class: getSeriesClass(timing) }, createSvg("circle", { cx: x, cy: y, r: 7.5 }), createSvg("text", { x, y: y + 3.5 }, timing.rank));

/** Returns time against size for each of the ranked `timings`, from their rows at every size in `allSizes`. */
function renderSizePlot(timings, allSizes) {
  const area = createPlotArea(getPlotWidth(), 220, { left: 52, right: 56 });
  const curves = timings.map((timing) => allSizes.filter((row) => row.run === timing.run && isSameMeasurement(row, timing)).sort((a, b) => a.size - b.size));
  const sizeAxis = createLogAxis(curves.flat().map((row) => row.size), (size) => formatNumber(size, 1));
  const timeAxis = createLogAxis(curves.flat().map((row) => row.seconds), formatDuration);
  const lines = curves.map((rows) =>
    rows.map((row) => ({
      x: area.getX(sizeAxis.getFraction(row.size)),
      y: area.getY(timeAxis.getFraction(row.seconds)),
      getText: () => `${row.subject}, ${formatTimingMode(row)}\n${formatDuration(row.seconds)} for ${formatCount(row.size, "element")}`,
    })));
  // The markers are at the right, in the order of the ranking and evenly spaced.
  const spacing = Math.min(17, 180 / timings.length);
  const firstY = Math.min(Math.max(lines[0].at(-1).y, area.getY(1) + spacing * (timings.length - 1) + 4), area.getY(0));
  const plot = area.renderPlot("Time against size", area.renderXTicks(sizeAxis.ticks), area.renderYTicks(timeAxis.ticks),
    lines.map((points, index) => {
      const [x, y] = [area.getX(1) + 28, firstY - index * spacing];
      return [
        createSvg("path.gridline", { d: `M${points.at(-1).x} ${points.at(-1).y}L${x} ${y}` }),
        createSvg("g.line", { class: getSeriesClass(timings[index]) },
          createSvg("path", { d: `M${points.map((point) => `${point.x} ${point.y}`).join("L")}` }),
          points.map((point) => createSvg("circle", { cx: point.x, cy: point.y, r: 2.2 }))),
        renderRankMarker(x, y, timings[index]),
      ];
    }));
  return attachTooltip(plot, lines.flat());
}

/** Returns the verdict within the scope against the time, for each of the ranked `timings`. */
function renderTradeoffPlot(timings) {
  const area = createPlotArea(getPlotWidth(), 220, { left: 60, right: 20 });
  const timeAxis = createLogAxis(timings.map((timing) => timing.seconds), formatDuration);
  const getHeight = (verdict) => (VERDICTS.indexOf(verdict) + 0.5) / 4;
  const points = [];
  for (const timing of timings.filter(({ verdict }) => isMeasured(verdict))) {
    const y = area.getY(getHeight(timing.verdict));
    let x = area.getX(timeAxis.getFraction(timing.seconds));
    // A marker that would cover another is shifted. The table has the exact time.
    for (const other of points) if (other.y === y && x < other.x + 12) x = other.x + 12;
    points.push({ x, y, timing, getText: () => `${timing.subject}, ${formatTimingMode(timing)}\n${formatDuration(timing.seconds)}, ${timing.verdict}` });
  }
  const plot = area.renderPlot("Verdict against time",
    createSvg("rect.allowed", area.getRectangle(0, 1, 0, 0.25)),
    area.renderXTicks(timeAxis.ticks),
    area.renderYTicks(VERDICTS.slice(0, 4).map((verdict) => [getHeight(verdict), verdict])),
    points.map(({ x, y, timing }) => renderRankMarker(x, y, timing)));
  return attachTooltip(plot, points);
}
