/** Installs the package outside the checkout, then tests the installations in an isolated network namespace. */
import { cpSync, existsSync, mkdtempDisposableSync, renameSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { captureOutput, ensureChromium, fetchDataPackage, runIsolated } from '#harness'

const INSTALL_ARGS = ['install', '--prefer-offline', '--no-audit', '--no-fund']

using directory = mkdtempDisposableSync(join(tmpdir(), 'tabcast-'))
const sourceDirectory = join(directory.path, 'source')
const tarballFile = join(directory.path, 'tabcast.tgz')

/** Commits the working tree to a new repository, so that uncommitted changes are tested. */
async function createRepository(): Promise<void> {
  const paths = await captureOutput('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'])
  for (const path of paths.split('\0').filter(existsSync)) cpSync(path, join(sourceDirectory, path))
  const runGit = (...args: string[]) => captureOutput('git', args, sourceDirectory)
  await runGit('init', '--quiet')
  await runGit('add', '.')
  await runGit('-c', 'user.name=test', '-c', 'user.email=', 'commit', '--quiet', '-m', 'Test')
}

async function packTarball(): Promise<void> {
  // Not a link to the checkout's node_modules: the bundler's chunk hashes depend on the modules' real paths.
  await captureOutput(
    'npm',
    ['ci', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund'],
    sourceDirectory,
  )
  const output = await captureOutput('npm', ['pack', '--silent'], sourceDirectory)
  renameSync(join(sourceDirectory, output.trim().split('\n').at(-1) ?? ''), tarballFile)
}

async function installApp(name: string, npm: string, ...args: string[]): Promise<void> {
  cpSync('apps/e2e/package/app', join(directory.path, name), { recursive: true })
  await captureOutput(npm, [...INSTALL_ARGS, ...args], join(directory.path, name))
}

await ensureChromium()
await createRepository()
await packTarball()

const latestNpmVersion = (await captureOutput('npm', ['view', 'npm', 'version'])).trim()
const latestNpm = join(await fetchDataPackage(`npm@${latestNpmVersion}`), 'bin/npm-cli.js')
// npm 12 refuses a git dependency without this flag.
const gitArgs = ['--allow-git=root', `git+${pathToFileURL(sourceDirectory)}`]
await installApp('packed', 'npm', '--omit=optional', tarballFile)
await installApp('cloned', 'npm', ...gitArgs)
await installApp('packed-latest-npm', latestNpm, tarballFile)
await installApp('cloned-latest-npm', latestNpm, ...gitArgs)

process.env.TABCAST_INSTALLS = directory.path
const configFile = 'apps/e2e/package/playwright.config.ts'
process.exitCode = await runIsolated('playwright', ['test', '-c', configFile, ...process.argv.slice(2)])
