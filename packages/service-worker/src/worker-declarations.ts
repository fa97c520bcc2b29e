/** The type declarations of `tabcast/sw/worker`, which has only side effects. */
export {}
