import { readFileSync } from 'node:fs'
import { transformWithOxc } from 'vite'
import { expect, test } from '../src/fixtures.ts'

test("the README's example runs", async ({ room }) => {
  const [, example] = readFileSync('README.md', 'utf8').match(/^```ts\n(.*?)^```/ms)
  const { code } = await transformWithOxc(
    example
      .replace("'tabcast'", "'/dist/browser/tabcast.js'")
      .replace('http://localhost:4700', room.trackerUrl),
    'example.ts',
  )
  const page = await room.openPage()

  const [logged] = await Promise.all([
    page.waitForEvent('console'),
    page.addScriptTag({ type: 'module', content: code }),
  ])

  expect(logged.text()).toBe('717710')
})
