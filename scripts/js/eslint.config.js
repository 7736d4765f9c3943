import js from "@eslint/js";

export default [{ ignores: ["target/", ".tools/"] }, js.configs.recommended];
