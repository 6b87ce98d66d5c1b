// Selects and ranks findings, and lists them.

/** Why a failure may be outside the scope, from the nearest miss to the farthest. */
const EXCLUSION_KEYS = ["range", "order", "mode", "dtype", "advisory", "version", "framework"];
const ORACLE_PROPERTY = "moments"; // the property that compares a function with the oracle, as the fixed inputs do

/**
 * Returns each failure of `findings` in each release, with its finding's fields, the most consequential first.
 * `excludedBy` is one of EXCLUSION_KEYS, or null within the scope after `overrides`.
 */
function listFailures(findings, overrides = {}) {
  const selection = { ...scope, ...overrides };
  const failures = findings.flatMap((finding) =>
    finding.releases.flatMap((index) => {
      const release = report.releases[index];
      const key = findExcludingKey(finding, release, selection) ?? (finding.isAdvisory ? "advisory" : null);
      return finding.failures.map((failure) => ({ ...finding, ...failure, release, excludedBy: key ?? (failure.range > selection.range ? "range" : null) }));
    }));
  return failures.sort((a, b) => b.score - a.score || b.release.index - a.release.index);
}

const selectFailures = (findings, overrides) => listFailures(findings, overrides).filter((failure) => !failure.excludedBy);
const needsLongVector = ({ cause }) => cause?.regime === "long";
const groupByFunction = (failures) => groupItems(failures, (failure) => [failure.release.library, failure.operation.name, failure.subject]);
const groupByCause = (failures) => [...Map.groupBy(failures, (failure) => failure.cause).values()];

/** Returns whether the function of a failure also takes class indices, which do not have its `cause`. */
function needsClassProbabilities({ operation, subject, cause }) {
  const variant = `${subject} (class indices)`;
  return !cause.subjects.includes(variant) && operation.measurements.some((row) => row.subject === variant);
}

/** Returns the nearest excluded failure of each cause in `failures` that has none within the scope. */
const getExcludedFailures = (failures) =>
  groupByCause(failures).filter((group) => group.every((failure) => failure.excludedBy)).map((group) =>
    group.reduce((a, b) => (EXCLUSION_KEYS.indexOf(b.excludedBy) < EXCLUSION_KEYS.indexOf(a.excludedBy) ? b : a)));

/** Returns a phrase such as "on left-tail inputs" for a cause. The name of a sweep or a search may include its range. */
function formatRegime({ regime, origin }) {
  if (origin === "property") return regime === ORACLE_PROPERTY ? "on randomly generated inputs" : `in a test of the identity “${regime}”`;
  return origin === "fixed" ? `on ${regime} inputs` : `in a ${origin}${regime.replace(origin, "")}`;
}

/** Returns the inputs that `regime` consists of in `operation`, or "" if it has no range. */
const getRegimeDefinition = (operation, regime) => (operation && Object.hasOwn(operation.regimes, regime) ? operation.regimes[regime] : "");

function renderRegime(operation, cause) {
  const isIdentity = cause.origin === "property" && cause.regime !== ORACLE_PROPERTY;
  const definition = isIdentity ? getPropertyStatement(cause.regime).replace(/\.$/, "") : getRegimeDefinition(operation, cause.regime);
  return [createElement("span.regime", capitalizeText(formatRegime(cause))), definition && ` (${definition})`];
}

/** Returns the `input`, both results and the error of a failure or a witness. */
function renderWitness({ input, expected, actual, absoluteError, relativeError }, verdict, inputLabel = "at") {
  const renderField = (className, label, ...value) => createElement("div", { class: className }, createElement("dt", label), createElement("dd", value));
  const percentage = Number.isFinite(relativeError) && relativeError >= 1e-3 && relativeError <= 10 && `${formatNumber(100 * relativeError, 2)}%`;
  return createElement("dl.witness",
    renderField("input", inputLabel, joinItems(input.split(/(?<=,) (?=\w+ ?=)/).map((text) => createElement("span", text)), " ")),
    actual && [
      renderField(`actual ${getVerdictClass(verdict)}`, "returns", formatResult(actual)),
      renderField("", "exact", formatResult(expected)),
      renderField("", Number.isFinite(absoluteError) && "off by", Number.isFinite(absoluteError) && [formatNumber(absoluteError, 2), percentage && createElement("small", percentage)]),
    ]);
}

/** Returns a list item for the first of `failures`. Everything beside its verdict describes that one failure. */
function renderFinding(failures) {
  const [failure] = failures;
  const { operation, cause, release, verdict } = failure;
  const otherCauses = groupByCause(failures).slice(1);
  const otherVerdict = getWorstVerdict(failures.map((failure) => failure.verdict));
  const otherOrders = getOrders(failures.filter((other) => other.cause === cause && other.dtype === failure.dtype && other.mode === failure.mode && other.verdict === verdict && other.release === release))
    .filter((order) => order !== failure.order);
  const operationUrl = createUrl("operation", operation.name, { library: release.library, textbook: cause.kind === "textbook" && "show" });
  const moreText = otherCauses.length > 0 && `${formatCount(otherCauses.length, "more finding")}${otherVerdict === verdict ? "" : `, at worst ${otherVerdict}`}`;
  return createElement("li.finding",
    renderTag({ worst: verdict, everyday: cause.regime === "everyday" ? verdict : null }),
    createElement("div.description",
      createElement("a.title", { href: failure.isExample ? createCheckUrl(failure) : createFindingUrl(failure) }, renderCode(failure.subject), `: the ${formatFault(failure)}`),
      createElement("p.meta",
        joinItems([
          failure.isExample ? failure.position : createElement("a", { href: operationUrl, tabindex: -1 }, operation.name),
          formatRelease(release),
          failure.dtype,
          failure.mode !== "reverse" && formatMode(failure.mode),
          needsClassProbabilities(failure) && "with class probabilities as targets",
          otherOrders.length > 0 && `also the ${formatList(otherOrders.map((order) => ORDER_NAMES[order]))}`,
          moreText,
        ]),
        cause.kind !== "library" && renderBadge(KIND_LABELS[cause.kind]),
        failure.isDocumented && renderBadge("documented"),
        cause.fixedIn !== null && renderBadge(`fixed in ${report.releases[cause.fixedIn].version}`),
        failure.excludedBy && renderBadge(describeExclusion(failure.excludedBy))),
      !failure.isExample && createElement("p.meta", renderRegime(operation, cause)),
      !failure.excludedBy && failure.inputRange > scope.range && createElement("p.meta", "This input is beyond yours, but the band that fails overlaps them."),
      failure.explanation && createElement("p.explanation", failure.explanation),
      failure.suggestion && createElement("p.advice", `Fix: ${failure.suggestion}`),
      failure.dropIn && createElement("p.advice", "Use ", renderCode(failure.dropIn), ", which is accurate here",
        failure.replacementCall && [": ", createElement("code", failure.replacementCall)])),
    renderWitness(failure, verdict));
}

/** Returns a list with an item for each group of failures in `groups`. */
const renderFindingList = (groups, initialCount) => renderPagedList(createElement("ol.findings"), groups, renderFinding, initialCount);

/** Returns why the scope's part `key` excludes a finding. */
function describeExclusion(key) {
  return {
    range: "beyond your inputs",
    order: scope.order ? "in a higher derivative" : "in a derivative",
    mode: "in another mode",
    dtype: "in another dtype",
    advisory: "advisory",
    version: scope.version ? "in another release" : "in an older release",
    framework: "in another framework",
  }[key];
}

/** Returns a sentence that counts the causes in `failures` outside the scope, with a button that includes each type. */
function renderExclusionCounts(failures) {
  const excluded = getExcludedFailures(failures).filter((failure) => failure.excludedBy !== "advisory");
  const groups = EXCLUSION_KEYS.map((key) => excluded.filter((failure) => failure.excludedBy === key)).filter((group) => group.length);
  const buttons = groups.map((group, index) => {
    const key = group[0].excludedBy;
    const value = { order: Math.max(...getOrders(group)), mode: "", framework: "" }[key] ?? "all";
    return renderScopeButton(`${index ? formatInteger(group.length) : formatCount(group.length, "finding")} ${describeExclusion(key)}`, { [key]: value });
  });
  return buttons.length > 0 && ["Outside your selection: ", joinItems(buttons, ", "), "."];
}
