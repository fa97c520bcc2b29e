// Installs the dependencies if the lockfile is newer than node_modules, then builds.
import { execSync } from 'node:child_process'
import { statSync } from 'node:fs'

const getModifiedMs = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

if (getModifiedMs('node_modules/.package-lock.json') < getModifiedMs('package-lock.json')) {
  execSync('npm install --include=dev --ignore-scripts --no-save', { stdio: 'inherit' })
}
execSync('npm run --silent build', { stdio: 'inherit' })
