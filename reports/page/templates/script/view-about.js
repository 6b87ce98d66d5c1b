// What was run, what has no verdict, and what the verdicts and the input ranges mean.

const formatVersions = ({ versions }) => Object.entries(versions).map((pair) => pair.join(" ")).join(", ");
const formatStartTime = (text) => (Number.isNaN(Date.parse(text)) ? text : `${new Date(text).toISOString().slice(0, 16).replace("T", " ")} UTC`);

function renderAboutView() {
  const incomplete = report.releases.filter((release) => release.gaps.length);
  return [
    createElement("h1", "What was run"),
    createElement("p.summary", "Each function’s value and derivatives were compared with exact results from mpmath. A cell is one function, order, dtype, mode and regime, which is a named part of the domain. An operation’s page lists its regimes."),
    renderNotMeasured(),
    report.releases.length > 0 && renderTable(["Release", "Environment", "Profile"], report.releases.map(renderEnvironmentRow), "stacked"),
    incomplete.length > 0 && renderSection("gaps", "Cells with no verdict", incomplete.map(renderGaps)),
    renderSection("verdicts", "The verdicts",
      createElement("ul.item-list", Object.entries(VERDICT_DEFINITIONS).map(([verdict, definition]) => createElement("li", renderVerdictTag(verdict), createElement("div", definition)))),
      createElement("p.note", "A ULP is the distance between adjacent floating-point numbers. Inputs are sampled unless a plot says “exhaustive”. Sampling can show a fault, but cannot prove that there is none.")),
    renderSection("ranges", "The input ranges",
      createElement("dl.definitions", report.inputRanges.map(({ label, definition }) => renderDefinition(label, definition)))),
  ];
}

function renderEnvironmentRow(release) {
  const { environment, runs, flushedDtypes, cellCount } = release;
  return createElement("tr",
    createElement("th", { scope: "row" }, formatRelease(release), createElement("small", formatCount(cellCount, "cell"))),
    createElement("td", formatVersions(environment),
      createElement("small", `${environment.cpu}; ${environment.platform}; seed ${environment.seed}`),
      flushedDtypes.length > 0 && createElement("small", `Subnormal inputs are flushed, and so not judged, in ${flushedDtypes.join(", ")}`)),
    createElement("td.runs", getDistinct(runs.map((run) => run.profile)).join(", "),
      createElement("small", formatStartTime(runs.at(-1).started)), !runs.at(-1).complete && renderBadge("interrupted")));
}

function renderGaps({ name, gaps }) {
  const counts = [...Map.groupBy(gaps, (gap) => gap.verdict)].map(([verdict, group]) => `${formatInteger(group.reduce((sum, gap) => sum + gap.cellCount, 0))} ${verdict}`);
  const renderGap = ({ verdict, reason, cellCount, operations }) =>
    createElement("li", renderVerdictTag(verdict), createElement("div", reason,
      createElement("small", `${formatCount(cellCount, "cell")} of ${operations.length > 6 ? formatCount(operations.length, "operation") : operations.join(", ")}`)));
  const worstFirst = gaps.toSorted((a, b) => VERDICTS.indexOf(b.verdict) - VERDICTS.indexOf(a.verdict));
  return createElement("div.upgrade",
    renderDisclosure([createElement("b", name), createElement("span.meta", counts.join(", "))], () => renderPagedList(createElement("ul.item-list"), worstFirst, renderGap, 20)));
}
