export { interceptRequests } from './intercept-requests.ts'
export { type SaveOptions, type SaveZipOptions, save, saveZip } from './save.ts'
export { type ServedFiles, type ServeFilesOptions, serveFiles } from './serve-files.ts'
