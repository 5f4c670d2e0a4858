// Preact's two scripts define globals. This module gives them their types, and lets the rest import them.

/** @typedef {{preact: typeof import("preact"), preactHooks: typeof import("preact/hooks")}} Globals */

const { preact, preactHooks } = /** @type {Globals} */ (/** @type {unknown} */ (globalThis));

export const { Fragment, createContext, h, isValidElement, render } = preact;
export const { useCallback, useContext, useEffect, useId, useLayoutEffect, useMemo, useRef, useState } = preactHooks;
