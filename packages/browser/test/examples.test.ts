import { spawnSync } from 'node:child_process'
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename } from 'node:path'
import { expect, test } from 'vitest'

const DIRECTORY = 'node_modules/.cache/tabcast-examples'

/** Variables that an example may use without declaring them. */
const AMBIENT_DECLARATIONS = `
declare const mesh: import('tabcast').Mesh
declare const broadcast: import('tabcast').Broadcast
declare const file: File
declare const key: string
declare const lesson: import('tabcast').Broadcast
declare const video: HTMLVideoElement
declare const stream: ReadableStream<Uint8Array<ArrayBuffer>>
declare const frame: HTMLIFrameElement
declare const site: import('tabcast').Broadcast
declare const notes: import('tabcast').Broadcast
declare const album: import('tabcast').Broadcast
declare const serveFiles: typeof import('tabcast/sw').serveFiles
declare const faceapi: { nets: Record<'tinyFaceDetector' | 'ssdMobilenetv1', { loadFromUri(url: string): Promise<void> }> }
`

test('the TypeScript examples in the docs type-check', () => {
  rmSync(DIRECTORY, { recursive: true, force: true })
  mkdirSync(DIRECTORY, { recursive: true })
  const examples = ['README.md', ...readdirSync('docs').map((page) => `docs/${page}`)]
    .filter((page) => page.endsWith('.md'))
    .flatMap((page) =>
      [...readFileSync(page, 'utf8').matchAll(/^```ts\n(.*?)^```/gms)].map(([, code], index) => {
        writeFileSync(`${DIRECTORY}/${basename(page)}-${index + 1}.ts`, `${code}\nexport {}\n`)
        return `${basename(page)}-${index + 1}.ts`
      }),
    )
  writeFileSync(`${DIRECTORY}/ambient.d.ts`, AMBIENT_DECLARATIONS)
  const files = [...examples, 'ambient.d.ts']
  const config = { extends: '../../../tsconfig.json', files, include: ['../../../packages/*/src/**/*.d.ts'] }
  writeFileSync(`${DIRECTORY}/tsconfig.json`, JSON.stringify(config))

  const { stdout, status } = spawnSync('npx', ['tsc', '-p', DIRECTORY], { encoding: 'utf8' })

  expect(examples).toContain('README.md-1.ts')
  expect({ stdout, status }).toEqual({ stdout: '', status: 0 })
})
