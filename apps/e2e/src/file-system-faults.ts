/** Preloaded into a command-line process to simulate file systems and failures that a test machine does not have. */
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'

export interface FileSystemFaults {
  /** Names below this directory are case-insensitive: they are stored in lower case. */
  caseInsensitiveDirectory?: string
  /** A call fails with `code` if its name, without `Sync`, matches `call` and a path argument matches `path`. */
  errors?: { call: string; path: string; code: string }[]
}

const PATH_ARGUMENT_COUNTS = {
  chmod: 1,
  exists: 1,
  lstat: 1,
  mkdir: 1,
  open: 1,
  readdir: 1,
  rename: 2,
  rm: 1,
  rmdir: 1,
  unlink: 1,
  writeFile: 1,
}

const faultsPath = process.env.FILE_SYSTEM_FAULTS ?? ''
const faultsDescriptor = fs.openSync(faultsPath, 'r')

/** Reads the file on every call, so that a test can start and end a fault while the process runs. */
function readFaults(): FileSystemFaults {
  const buffer = Buffer.alloc(4096)
  const length = fs.readSync(faultsDescriptor, buffer, { position: 0 })
  return JSON.parse(buffer.toString('utf8', 0, length))
}

function applyFaults(call: string, path: string): string {
  const { caseInsensitiveDirectory: directory, errors = [] } = readFaults()
  const fault = errors.find((error) => call.match(`^(${error.call})$`) && path.match(error.path))
  if (fault) {
    const error = new Error(`${fault.code}: simulated failure, ${call} '${path}'`)
    throw Object.assign(error, { code: fault.code, syscall: call, path })
  }
  return directory && path.startsWith(directory)
    ? directory + path.slice(directory.length).toLowerCase()
    : path
}

for (const [call, pathCount] of Object.entries(PATH_ARGUMENT_COUNTS)) {
  const mapArguments = (args: unknown[]) =>
    args.map((arg, index) => (index < pathCount && typeof arg === 'string' ? applyFaults(call, arg) : arg))
  const callSync = Reflect.get(fs, `${call}Sync`)
  const callAsync = Reflect.get(fs.promises, call)
  Reflect.set(fs, `${call}Sync`, (...args: unknown[]) => callSync(...mapArguments(args)))
  if (callAsync)
    Reflect.set(fs.promises, call, async (...args: unknown[]) => callAsync(...mapArguments(args)))
}
syncBuiltinESMExports()
