// Imported on demand. Re-exporting one function lets the bundler drop the other algorithms of hash-wasm.
export { createSHA256 } from 'hash-wasm'
