// Formats numbers and names.

const ORDER_NAMES = ["value", "gradient", "Hessian", "third derivative"];
const TASK_NAMES = ["value", "value and gradient", "Hessian-vector product"];
const KIND_LABELS = { user: "yours", library: "library", stable: "drop-in", textbook: "textbook" };
const FRAMEWORK_NAMES = { numpy: "NumPy and SciPy", torch: "PyTorch", jax: "JAX", tensorflow: "TensorFlow", mxnet: "MXNet" };

const formatInteger = (count) => count.toLocaleString("en-US");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatList = (names) => new Intl.ListFormat("en-GB").format(names);
const capitalizeText = (text) => text[0].toUpperCase() + text.slice(1);
const formatSuperscript = (exponent) => [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");
const formatFramework = (name) => (Object.hasOwn(FRAMEWORK_NAMES, name) ? FRAMEWORK_NAMES[name] : name);
const formatRelease = ({ library, version }) => `${library} ${version}`;
const formatFault = ({ order, verdict, resultName }) => `${resultName ?? ORDER_NAMES[order]} is ${verdict === "nonfinite" ? "not finite" : verdict}`;

/** Returns "eager" for "reverse", "compiled" for "reverse-compiled", and adds the direction if it is forward. */
function formatMode(mode) {
  const [direction, compiler = "eager"] = mode.split("-");
  if (direction !== "reverse" && direction !== "forward") return mode;
  return direction === "forward" ? `${compiler} forward mode` : compiler;
}

/** Returns `number`, which may be the name of an infinity, with `digitCount` significant digits. */
function formatNumber(number, digitCount = 3) {
  const value = Number(number);
  if (Number.isNaN(value)) return "NaN";
  const magnitude = Math.abs(value);
  const sign = value < 0 ? "−" : "";
  if (magnitude === Infinity) return `${sign}∞`;
  if (magnitude === 0 || (magnitude >= 1e-3 && magnitude < 1e5)) return sign + Number(magnitude.toPrecision(digitCount));
  const [mantissa, exponent] = magnitude.toExponential(digitCount - 1).split("e");
  return `${sign}${Number(mantissa) === 1 ? "" : `${Number(mantissa)}×`}10${formatSuperscript(Number(exponent))}`;
}

/** Returns the input `x`, as a distance from 1 if it is just below that. */
const formatInput = (x, digitCount = 4) => (x < 1 && x > 0.9999 ? `1 − ${formatNumber(1 - x, 2)}` : formatNumber(x, digitCount));

/** Returns the interval from `low` to `high`, rounded inwards so that it includes no other input. */
function formatInterval(low, high) {
  function roundInward(x, direction) {
    const nearest = Number(x.toPrecision(4));
    if (!Number.isFinite(x) || (x < 1 && x > 0.9999) || (nearest - x) * direction >= 0) return x;
    const shifted = x + direction * 10 ** (Math.floor(Math.log10(Math.abs(x))) - 3) * 0.5;
    return Number.isFinite(shifted) ? shifted : x;
  }
  const ends = [roundInward(Number(low), 1), roundInward(Number(high), -1)];
  return `[${(ends[0] < ends[1] ? ends.map((x) => formatInput(x)) : [low, high]).join(", ")}]`;
}

function formatDuration(seconds) {
  const [factor, unit] = [[1, "s"], [1e3, "ms"], [1e6, "µs"]].find(([unitsPerSecond]) => seconds * unitsPerSecond >= 0.9995) ?? [1e9, "ns"];
  return `${formatNumber(seconds * factor)} ${unit}`;
}

const formatShape = ({ size, classes }) =>
  classes ? `${formatInteger(size / classes)} × ${formatInteger(classes)} classes` : formatCount(size, "element");

/** Returns Python's `text` of a result, with a minus sign and the symbol of infinity. */
const formatResult = (text) => ({ nan: "NaN", inf: "∞", "-inf": "−∞" })[text] ?? text.replace(/^-/, "−");
