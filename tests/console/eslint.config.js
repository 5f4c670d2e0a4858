import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The console's scripts share their top-level names, which tsc checks.
  { rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] } },
  { files: ["src/**"], languageOptions: { sourceType: "script" } },
];
