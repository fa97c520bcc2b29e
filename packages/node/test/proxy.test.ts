import { once } from 'node:events'
import { writeFile } from 'node:fs/promises'
import { createServer, request } from 'node:http'
import { connect as connectTcp } from 'node:net'
import sirv from 'sirv'
import { connect } from 'tabcast/node'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createTemporaryDirectory, startTestTracker } from '../../tracker/test/test-tracker.ts'
import { getProxyUrl } from '../src/proxy.ts'

test.each([
  ['http://a.test', { HTTP_PROXY: 'http://proxy:1', HTTPS_PROXY: 'http://proxy:2' }, 'http://proxy:1/'],
  ['https://a.test', { HTTP_PROXY: 'http://proxy:1', https_proxy: 'proxy:2\r\n' }, 'http://proxy:2/'],
  ['https://a.test', { HTTP_PROXY: 'http://proxy:1' }, undefined],
])('the proxy of %s with %o is %s', (url, env, expected) => {
  expect(getProxyUrl(new URL(url), env)?.href).toBe(expected)
})

test.each([
  ['*', 'a.test', true],
  ['other.test, A.test', 'www.a.test', true],
  ['.a.test', 'a.test', true],
  ['*.a.test', 'www.a.test', true],
  ['a.test', 'nota.test', false],
  ['a.test:80', 'a.test', true],
  ['a.test:81', 'a.test', false],
  ['192.0.2.0/24', '192.0.2.7', true],
  ['192.0.2.0/99,192.0.2.0/,2.7', '192.0.2.7', false],
  ['2001:db8::/32', '[2001:db8::1]', true],
  ['[2001:db8::1]:80', '[2001:db8::1]', true],
  ['', 'localhost', true],
  ['', '127.0.0.1', true],
  ['', '[::1]', true],
])('NO_PROXY=%s excludes %s: %s', (NO_PROXY, host, isExcluded) => {
  expect(!getProxyUrl(new URL(`http://${host}`), { HTTP_PROXY: 'proxy:1', NO_PROXY })).toBe(isExcluded)
})

test('an unusable proxy is rejected without revealing its password', () => {
  expect(() => getProxyUrl(new URL('http://a.test'), { HTTP_PROXY: 'socks5://me:hunter2@proxy' })).toThrow(
    /^(?!.*hunter2).*HTTP_PROXY.*socks5/,
  )
})

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  return server.address().port
}

test('the tracker socket and mirror requests go through HTTP_PROXY, with its credentials', async () => {
  const content = 'mirrored '.repeat(1000)
  const directory = await createTemporaryDirectory()
  await writeFile(`${directory}/file`, content)
  const mirrorPort = await listen(createServer(sirv(directory)))
  // The proxy resolves every name to loopback. Nothing else resolves `.test`.
  const proxied = new Set()
  const recordRequest = ({ method, headers }, { hostname }) =>
    proxied.add(`${method} ${hostname} ${atob(headers['proxy-authorization'].split(' ')[1])}`)
  const proxy = createServer((incoming, response) => {
    const url = new URL(incoming.url)
    recordRequest(incoming, url)
    request(
      {
        host: '127.0.0.1',
        port: url.port,
        path: url.pathname,
        method: incoming.method,
        headers: incoming.headers,
      },
      (upstream) => upstream.pipe(response.writeHead(upstream.statusCode, upstream.headers)),
    )
      .on('error', () => response.destroy())
      .end()
  }).on('connect', (incoming, client) => {
    const url = new URL(`http://${incoming.url}`)
    recordRequest(incoming, url)
    client.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n')
    client.pipe(connectTcp(url.port, '127.0.0.1').on('error', () => {})).pipe(client)
  })
  vi.stubEnv('http_proxy', `http://me:p%40ss@127.0.0.1:${await listen(proxy)}`)
  vi.stubEnv('no_proxy', 'unrelated.test')
  onTestFinished(() => vi.unstubAllEnvs())

  const { tracker, keys } = await startTestTracker({ stun: false })
  const options = { tracker: tracker.url.replace('127.0.0.1', 'tracker.test'), store: false }
  const [driver, reader] = [
    await connect({ ...options, key: keys.driverKey }),
    await connect({ ...options, key: keys.executorKey }),
  ]
  onTestFinished(() => reader.close())
  await reader.tabs()
  const { id } = await driver.broadcast(new Blob([content]), {
    mirror: `http://mirror.test:${mirrorPort}/file`,
  })
  await driver.close()

  expect(await (await (await reader.get(id)).value()).text()).toBe(content)
  expect([...proxied]).toEqual(
    expect.arrayContaining(['CONNECT tracker.test me:p@ss', 'GET mirror.test me:p@ss']),
  )
})
