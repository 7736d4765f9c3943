import js from "@eslint/js";

const BROWSER = `AbortController Element HTMLCanvasElement HTMLElement HTMLInputElement Node URLSearchParams addEventListener
  devicePixelRatio document fetch getComputedStyle history location matchMedia navigator scrollTo setTimeout`;

export default [
  { ignores: ["target/", ".tools/"] },
  js.configs.recommended,
  {
    files: ["host/src/cli/commands/ui/assets/*.js"],
    languageOptions: { globals: Object.fromEntries(BROWSER.split(/\s+/).map((name) => [name, "readonly"])) },
  },
];
