// Imported on demand. The build puts it in the chunk of JavaScript cryptography, which a plain-HTTP page has loaded.
export { sha256 } from '@noble/hashes/sha2.js'
