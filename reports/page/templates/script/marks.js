// Shows a verdict as a symbol, a word and a colour. A result without a verdict is never green.

const VERDICT_SYMBOLS = {
  accurate: "✓", imprecise: "≈", wrong: "✕", nonfinite: "∞",
  unsupported: "–", undecided: "?", crashed: "!", "not tested": "·",
};
const VERDICT_DEFINITIONS = {
  accurate: "Within the tolerance: 16 ULPs (4 in 16 bits), and more where the problem is ill-conditioned.",
  imprecise: "Beyond the tolerance, but at least half of the digits are right, or the absolute error is a few machine epsilons.",
  wrong: "Finite, and further off than imprecise. A gradient that autodiff lost is wrong.",
  nonfinite: "NaN or an infinity, where the exact result is something else.",
  unsupported: "No verdict: the library rejects this dtype, mode, order or input.",
  undecided: "No verdict: the oracle could not determine the exact result of an input.",
  crashed: "No verdict: the call raised, hung or killed its process.",
  "not tested": "No verdict: the library has no such function, or no run reached it.",
};

const isSevere = (verdict) => verdict === "wrong" || verdict === "nonfinite";
const isFailure = (verdict) => verdict === "imprecise" || isSevere(verdict);
const isMeasured = (verdict) => verdict === "accurate" || isFailure(verdict);

/** Returns the summary of a result that has only `verdict`. */
const createSummary = (verdict) => (isMeasured(verdict) ? { worst: verdict } : { gap: verdict });

/** Returns the verdict to show for a summary, with its label, its class names and its full description. */
function describeSummary({ worst, everyday, gap }) {
  if (!worst) return { verdict: gap, label: gap, classNames: "gap", description: gap };
  if (!isFailure(worst)) {
    if (!gap) return { verdict: worst, label: worst, classNames: "", description: worst };
    return { verdict: gap, label: `partly ${gap}`, classNames: "gap partial", description: `partly ${gap}, and otherwise accurate` };
  }
  if (everyday === "wrong" && worst === "nonfinite") {
    const primary = describeSummary({ worst: everyday, everyday, gap });
    return { ...primary, description: `${primary.description}; nonfinite elsewhere` };
  }
  const everydayText = everyday === worst ? " on everyday inputs" : everyday ? `; ${everyday} on everyday inputs` : "";
  return {
    verdict: worst,
    label: worst,
    classNames: `${everyday === worst ? "everyday" : ""} ${gap ? "partial" : ""}`,
    description: worst + everydayText + (gap ? `; partly ${gap}` : ""),
  };
}

const getVerdictClass = (verdict) => `is-${verdict.replace(" ", "-")}`;

/** Returns the symbol of `summary`. */
function renderMark(summary) {
  const { verdict, classNames, description } = describeSummary(summary);
  return createElement("span.mark", { class: `${getVerdictClass(verdict)} ${classNames}`, role: "img", "aria-label": description }, VERDICT_SYMBOLS[verdict]);
}

/** Returns the symbol and the label of `summary`. */
function renderTag(summary) {
  const { verdict, classNames, label, description } = describeSummary(summary);
  return createElement("span.tag", { class: `${getVerdictClass(verdict)} ${classNames}`, title: `${capitalizeText(description)}. ${VERDICT_DEFINITIONS[verdict]}` },
    createElement("span", { "aria-hidden": "true" }, VERDICT_SYMBOLS[verdict]), label);
}

const renderVerdictTag = (verdict) => renderTag(createSummary(verdict));
const renderBadge = (text, title) => createElement("span.badge", { title }, text);

function renderLegend() {
  const renderItem = (summary, text, title) => createElement("li", { title }, renderMark(summary), text);
  const renderVerdict = (verdict) => renderItem(createSummary(verdict), verdict, VERDICT_DEFINITIONS[verdict]);
  return createElement("ul.legend", { "aria-label": "Legend" },
    VERDICTS.slice(0, 4).map(renderVerdict),
    renderItem({ worst: "wrong", everyday: "wrong" }, "filled: also on everyday inputs (magnitudes from 1/16 to 8)"),
    [...VERDICTS.slice(4), "not tested"].map(renderVerdict),
    renderItem({ worst: "accurate", gap: "unsupported" }, "partly no verdict"));
}
