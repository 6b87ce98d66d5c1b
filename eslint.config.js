import { globSync, readFileSync } from "node:fs";

import js from "@eslint/js";
import globals from "globals";

const SCRIPT_PATTERN = "reports/page/templates/script/*.js";
const DECLARATION = /^(?:async function|function\*?|class|const|let) ([\w$]+)/gm;

// The page concatenates its scripts into one module, so their top-level names share one scope.
const sharedNames = globSync(SCRIPT_PATTERN).flatMap((path) =>
  [...readFileSync(path, "utf8").matchAll(DECLARATION)].map(([, name]) => name),
);

export default [
  { ignores: [".tox/", ".venv*/", "build/"] },
  js.configs.recommended,
  {
    files: [SCRIPT_PATTERN],
    languageOptions: {
      sourceType: "script",
      globals: {
        ...globals.browser,
        ...Object.fromEntries(sharedNames.map((name) => [name, "writable"])),
      },
    },
    rules: {
      "no-redeclare": ["error", { builtinGlobals: false }],
      "no-unused-vars": ["error", { vars: "local", argsIgnorePattern: "^_" }],
    },
  },
];
