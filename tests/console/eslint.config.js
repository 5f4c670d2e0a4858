import js from "@eslint/js";

export default [
  { ignores: ["console/vendor/"] },
  js.configs.recommended,
  // tsc checks the console's names, and running the tests checks theirs.
  { rules: { "no-undef": "off" } },
  {
    files: ["console/**", "tests/console/**"],
    rules: {
      eqeqeq: "error",
      "max-len": ["error", { code: 120 }],
      "no-nested-ternary": "error",
      "prefer-const": "error",
      // Records, keys and names must stay text.
      "no-restricted-syntax": ["error", "Identifier[name=/^(dangerouslySetInnerHTML|innerHTML|insertAdjacentHTML)$/]"],
    },
  },
];
