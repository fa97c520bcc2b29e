export { createFileResponse, decodeUrlPath, getContentType } from './file-response.ts'
export type { ByteRange } from './range.ts'
